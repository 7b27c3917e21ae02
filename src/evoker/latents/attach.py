"""Fitting a checkpoint to a model."""

import logging
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from evoker.errors import EvokerError
from evoker.latents.checkpoint import MLP_MODULE_OUTPUT, Checkpoint
from evoker.latents.dictionary import Dictionary
from evoker.latents.directions import Directions
from evoker.latents.encoder import Encoder
from evoker.model import Model, Site

log = logging.getLogger("evoker")


def place(name: str, found: Checkpoint | Directions, site: str | None, layer: int | None) -> Site:
    """Where a source reads: as it says, or else as the user does, or else as its names suggest."""
    if found.site is not None:
        return Site.parse(found.site)
    if layer is None:
        layer = found.usual_layer
    elif found.usual_layer not in (None, layer):
        log.warning("%s was saved for layer %d, and is read at layer %d as asked.", name, found.usual_layer, layer)
    if site is not None:
        return Site.parse(site, layer)
    if layer is None:
        has_layers = isinstance(found, Directions) and found.by_layer
        problem = "has directions for several layers" if has_layers else "does not say where it reads the model"
        raise EvokerError(f"{name} {problem}; give --layer, and optionally --site.")
    if found.usual_site is None:
        raise EvokerError(f"{name} does not say which site it reads; give --site, such as resid_post or mlp_in.")
    return Site.parse(found.usual_site.replace("{layer}", str(layer)), layer)


def check_place(source: Dictionary, site: str | None, layer: int | None) -> None:
    """Options that contradict the checkpoint are a mistake, in them or in the choice of checkpoint."""
    network, own = source.model.network, source.site
    layer_differs = layer not in (None, network.layer_of(own))
    if layer_differs or (site and network.named(Site.parse(site, network.layer_of(own))) != own):
        raise EvokerError(f"{source.name} reads {own}; leave out --layer and --site.")


def attach(name: str, checkpoint: Checkpoint, model: Model, site: Site) -> Dictionary:
    """The weights stay on the CPU: a search needs only a few of their rows."""
    encoder = checkpoint.encoder.to("cpu")
    decoder = checkpoint.decoder.detach().to("cpu", torch.float32)
    fitted = cache(partial(_fitted, name, model))  # each takes a pass, and most SAEs write where they read
    site = fitted(site, encoder.width)
    output_site = fitted(_output_site(checkpoint, model, site), decoder.shape[1])
    _check_finite(name, encoder, decoder)
    if encoder.centre and not model.network.has_layer_norm:  # TransformerLens leaves other models uncentred
        encoder = replace(encoder, centre=False)
    if checkpoint.less_value_bias and encoder.weight is not None:
        shift = model.network.value_bias(site.layer or 0).to(encoder.bias)
        encoder = replace(encoder, bias=encoder.bias - encoder.weight @ shift)
    extras = checkpoint.prepend_bos, checkpoint.examples, checkpoint.neuronpedia, checkpoint.unit_decoder
    return Dictionary(name, model, site, encoder, output_site, decoder, *extras)


def neurons(name: str, model: Model, layer: int) -> Dictionary:
    site = Site("neurons", layer)
    encoder = Encoder(None, torch.zeros(_width(model, site)))
    return Dictionary(name, model, site, encoder, Site("resid_post", layer), None)


def _output_site(checkpoint: Checkpoint, model: Model, site: Site) -> Site:
    if checkpoint.output_site is None:
        return site
    layer = model.network.layer_of(site)
    if checkpoint.output_site != MLP_MODULE_OUTPUT:
        return Site.parse(checkpoint.output_site, layer)
    has_norm_after = hasattr(model.network.blocks[layer or 0], "post_feedforward_layernorm")
    return Site.parse(f"layers.{layer}.mlp" if has_norm_after else "mlp_out", layer)


def _check_finite(name: str, encoder: Encoder, decoder: Tensor) -> None:
    # A NaN spreads to both extremes, and finding those takes no memory.
    extremes = [torch.stack(x.aminmax()) for x in (encoder.weight, encoder.bias, decoder) if x is not None]
    has_nan_threshold = encoder.threshold is not None and encoder.threshold.isnan().any()
    if has_nan_threshold or not torch.cat(extremes).isfinite().all():
        raise EvokerError(f"{name} holds NaN or infinite weights.")


def _fitted(name: str, model: Model, site: Site, width: int) -> Site:
    try:
        site = model.network.named(site)
        actual = _width(model, site)
    except EvokerError as error:
        raise EvokerError(f"{name} does not fit {model.name}. {error}") from None
    if actual != width:
        raise EvokerError(f"{name} does not fit {model.name}: it is {width} wide, but {site} is {actual} wide.")
    return site


def _width(model: Model, site: Site) -> int:
    return model.read((model.tokens.start,), [site])[0].shape[-1]
