"""SAEs that SAELens loads. This is the only module that knows SAELens, which is imported only when needed."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from evoker.errors import EvokerError, first_line
from evoker.latents.checkpoint import Checkpoint
from evoker.latents.encoder import Encoder
from evoker.latents.files import EXAMPLES_FILE

_KINDS = ("standard", "gated", "jumprelu", "topk")
_CENTRED_HOOKS = ("hook_resid_pre", "hook_resid_mid", "hook_resid_post", "hook_attn_out", "hook_mlp_out")
_HARMLESS_OPTIONS = ("device", "device_map", "dtype", "torch_dtype", "n_devices", "attn_implementation", "n_ctx")


def read(source: Any) -> Checkpoint:
    if not isinstance(source, str | Path):
        return _convert(source)
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise EvokerError(f"No such file or folder: {source}. A source is demo, neurons, an SAE's folder or a file.")
    for name in ("cfg.json", "sae_weights.safetensors"):
        if not (folder / name).is_file():
            raise EvokerError(f"{folder} is not a SAELens checkpoint: it has no {name}.")
    examples = folder / EXAMPLES_FILE
    return _convert(_load_folder(folder), examples if examples.is_file() else None)


def _load_folder(folder: Path) -> Any:
    from sae_lens import SAE
    from sae_lens.loading.pretrained_sae_loaders import read_sae_components_from_disk

    def convert(_path: Any, device: str, cfg_overrides: dict[str, Any]) -> Any:
        config = json.loads((folder / "cfg.json").read_bytes()) | cfg_overrides | {"device": device}
        return read_sae_components_from_disk(config, folder / "sae_weights.safetensors", device)

    try:
        return SAE.load_from_disk(folder, dtype="float32", converter=convert)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise EvokerError(f"Cannot load the SAE in {folder}: {type(error).__name__}: {first_line(error)}") from None


@torch.no_grad()
def _convert(sae: Any, examples: Path | None = None) -> Checkpoint:
    if not hasattr(getattr(sae, "cfg", None), "architecture"):
        raise EvokerError(f"Cannot load a {type(sae).__name__}: a source is a name, a path, an array or a SAELens SAE.")
    metadata = sae.cfg.metadata
    _check_conventions(sae.cfg)
    return Checkpoint(
        encoder=_encoder(sae),
        decoder=sae.W_dec.detach(),
        model=_hub_id(metadata.model_name) if metadata.model_name else None,
        site=metadata.hook_name,
        output_site=metadata.hook_name_out,
        prepend_bos=metadata.prepend_bos is not False,
        examples=examples,
    )


def _encoder(sae: Any) -> Encoder:
    cfg, kind = sae.cfg, _kind(sae.cfg)
    weight = sae.W_enc.T.float()
    bias, threshold = _gate(sae, kind)
    if kind == "gated":
        weight = weight * sae.r_mag.float().exp()[:, None]
    if getattr(cfg, "rescale_acts_by_decoder_norm", False):
        norms = sae.W_dec.float().norm(dim=-1)
        weight, bias = weight * norms[:, None], bias * norms
    if cfg.apply_b_dec_to_input and "transcoder" not in cfg.architecture():
        bias = bias - weight @ sae.b_dec.float()
    k = cfg.k if kind == "topk" else None
    return Encoder(weight.contiguous(), bias, threshold, k, _is_centred(cfg.metadata), cfg.normalize_activations)


def _gate(sae: Any, kind: str) -> tuple[Tensor, Tensor]:
    """The bias, and the value that a pre-activation must pass."""
    if kind == "gated":  # both branches are affine in one dot product, so the gate is a threshold on the magnitude
        return sae.b_mag.float(), (sae.b_mag - sae.b_gate * sae.r_mag.exp()).float()
    return sae.b_enc.float(), sae.threshold.float() if kind == "jumprelu" else torch.zeros_like(sae.b_enc)


def _kind(cfg: Any) -> str:
    return cfg.architecture().removesuffix("transcoder").removesuffix("skip_").removesuffix("_") or "standard"


def _is_centred(metadata: Any) -> bool:
    options = metadata.model_from_pretrained_kwargs or {}
    return bool(options.get("center_writing_weights")) and str(metadata.hook_name).endswith(_CENTRED_HOOKS)


def _check_conventions(cfg: Any) -> None:
    """Refuse what we cannot reproduce exactly: a plausible wrong number is worse than none."""
    options = {name for name, value in (cfg.metadata.model_from_pretrained_kwargs or {}).items() if value}
    unknown = sorted(options - {"center_writing_weights", "center_unembed", *_HARMLESS_OPTIONS})
    faults = {
        f"the architecture {cfg.architecture()}": _kind(cfg) not in _KINDS,
        "a training SAE; save it for inference first": "Training" in type(cfg).__name__,
        f"normalize_activations={cfg.normalize_activations}": cfg.normalize_activations
        not in ("none", "constant_norm_rescale", "layer_norm"),
        "an SAE on one attention head": cfg.metadata.hook_head_index is not None,
        f"a model loaded with {', '.join(unknown)}": unknown,
    }
    for fault, applies in faults.items():
        if applies:
            raise EvokerError(f"Evoker cannot reproduce this SAE's activations: it does not support {fault}.")


def _hub_id(name: str) -> str:
    from transformer_lens.tools.model_registry.registry_io import resolve_model_alias

    name = resolve_model_alias(name) or name
    # The hub only redirects these old names.
    return f"openai-community/{name}" if name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl") else name
