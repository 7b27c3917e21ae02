"""A finished SAE in SAELens's present format needs no converting, and so is read without importing SAELens."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from safetensors.torch import load_file

_VECTORS = {  # of each architecture, with an entry a latent
    "standard": ("b_enc",),
    "topk": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
    "gated": ("b_gate", "b_mag", "r_mag"),
}
_SETTINGS = {
    "architecture": str,
    "d_in": int,
    "d_sae": int,
    "dtype": str,
    "device": str,
    "apply_b_dec_to_input": bool,
    "normalize_activations": str,
    "reshape_activations": str,
    "metadata": dict,
}
_TOPK_SETTINGS = {"k": int, "rescale_acts_by_decoder_norm": bool}


class _Metadata(SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        """What was not recorded is None, as in SAELens."""


def load(config: dict[str, Any], weights: Path) -> Any | None:
    """An object with the arrays and `cfg` of SAELens's own. Anything unusual gives None, and is left to SAELens."""
    if not _is_plain(config):
        return None
    arrays = load_file(weights)
    if {name: x.shape for name, x in arrays.items()} != _shapes(config):
        return None
    cfg = SimpleNamespace(**config)
    cfg.metadata = _Metadata(**config["metadata"])
    cfg.architecture = lambda: config["architecture"]
    return SimpleNamespace(cfg=cfg, **{name: x.float() for name, x in arrays.items()})


def _is_plain(config: dict[str, Any]) -> bool:
    expected = _SETTINGS | (_TOPK_SETTINGS if config.get("architecture") == "topk" else {})
    if {name: type(value) for name, value in config.items()} != expected:
        return False
    is_present_format = str(config["metadata"].get("sae_lens_version")).startswith("6.")
    return is_present_format and config["architecture"] in _VECTORS and config["normalize_activations"] == "none"


def _shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width = config["d_in"]
    latents = config["d_sae"]
    vectors = dict.fromkeys(_VECTORS[config["architecture"]], (latents,))
    return {"W_enc": (width, latents), "W_dec": (latents, width), "b_dec": (width,), **vectors}
