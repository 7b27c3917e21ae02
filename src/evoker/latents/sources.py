"""From whatever names a source to its latents."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evoker.errors import EvokerError
from evoker.latents import files
from evoker.latents.checkpoint import Checkpoint
from evoker.latents.encoder import Encoder
from evoker.latents.latent import Dictionary, Latents
from evoker.model import Model, Site, load_model


@torch.inference_mode(False)  # a search needs gradients through what is loaded here
def load(
    source: Any,
    model: Any = None,
    *,
    layer: int | None = None,
    site: str | None = None,
    tokenizer: Any = None,
    bos: bool | None = None,
    device: str | None = None,
    dtype: str | None = None,
) -> Latents:
    """Load the latents of "demo", "neurons", "neurons:LAYER", a path, a SAELens SAE, or an array of directions.

    `model` is a hub id, a folder, a transformers model, or other latents whose model to share.
    An SAE brings its own model, site and BOS rule; `model` and `bos` override them.
    """
    model = model.dictionary.model if isinstance(model, Latents) else model
    name = str(source) if isinstance(source, str | Path) else type(source).__name__
    if neurons := re.fullmatch(r"neurons(?::(\d+))?", name):
        layer = int(neurons[1]) if neurons[1] else layer
        if model is None or layer is None or site is not None:
            raise EvokerError("Neurons need a model and a layer (--model, --layer), and take no site.")
        return Latents(_neurons(load_model(model, tokenizer, device, dtype), layer, bos is not False))
    checkpoint = _read(source)
    place = _place(name, checkpoint, site, layer)
    if model is None and checkpoint.model is None:
        raise EvokerError(f"{name} does not say which model it is for; give one (--model).")
    loaded = load_model(checkpoint.model if model is None else model, tokenizer, device, dtype)
    return Latents(_attach(name, checkpoint if bos is None else replace(checkpoint, prepend_bos=bos), loaded, place))


def _read(source: Any) -> Checkpoint:
    if isinstance(source, np.ndarray | torch.Tensor):
        return files.from_directions(source)
    if source == "demo":
        return files.read_demo()
    if isinstance(source, str | Path) and Path(source).expanduser().is_file():
        return files.read_file(Path(source).expanduser())
    from evoker.latents import saelens

    return saelens.read(source)


def _place(name: str, checkpoint: Checkpoint, site: str | None, layer: int | None) -> Site:
    if checkpoint.site is None:
        if site is None and layer is None:
            raise EvokerError(f"{name} does not say where it reads the model; give --layer, and optionally --site.")
        return Site.parse(site or "resid_post", layer)
    own = Site.parse(checkpoint.site)
    if site is None and layer is None:
        return own
    if Site.parse(site or own.kind, own.layer if layer is None else layer) != own:
        raise EvokerError(f"{name} reads {own}; leave out --layer and --site.")
    return own


def _attach(name: str, checkpoint: Checkpoint, model: Model, site: Site) -> Dictionary:
    output_site = Site.parse(checkpoint.output_site) if checkpoint.output_site else site
    encoder, decoder = checkpoint.encoder.to(model.device), checkpoint.decoder.detach()
    for place, width in {output_site: decoder.shape[1], site: encoder.width}.items():
        try:
            actual = _width(model, place)
        except EvokerError as error:
            raise EvokerError(f"{name} does not fit {model.name}. {error}") from None
        if actual != width:
            raise EvokerError(f"{name} does not fit {model.name}: it is {width} wide, but {place} is {actual} wide.")
    if not all(x.isfinite().all() for x in (encoder.weight, encoder.bias, decoder) if x is not None):
        raise EvokerError(f"{name} holds NaN or infinite weights.")
    return Dictionary(name, model, site, encoder, output_site, decoder, checkpoint.prepend_bos, checkpoint.examples)


def _neurons(model: Model, layer: int, bos: bool) -> Dictionary:
    site = Site("neurons", layer)
    encoder = Encoder(None, torch.zeros(_width(model, site), device=model.device))
    return Dictionary("neurons", model, site, encoder, Site("resid_post", layer), None, bos)


def _width(model: Model, site: Site) -> int:
    return model.read((model.tokens.start,), [site])[0].shape[-1]
