"""SAEs that SAELens loads. This is the only module that knows SAELens, which is imported only when needed."""

import json
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import xxhash
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from evoker import limits
from evoker.cache import cached
from evoker.errors import EvokerError
from evoker.latents import saelens_plain
from evoker.latents.arrays import pick, read_arrays
from evoker.latents.checkpoint import Checkpoint, unsupported
from evoker.latents.encoder import Encoder
from evoker.latents.files import examples_in
from evoker.model.loading import download_problem
from evoker.patching import replaced
from evoker.textfiles import read_config

WEIGHTS = "sae_weights.safetensors"
SCALER_FILES = ("activation_scaler.json", "activation_whitening.safetensors")
_PATCHING = threading.Lock()
_BATCH_KINDS = ("batchtopk", "matryoshka_batchtopk")  # only training has classes for these
_KINDS = ("standard", "gated", "jumprelu", "topk", *_BATCH_KINDS)
_CENTRED_HOOKS = ("hook_resid_pre", "hook_resid_mid", "hook_resid_post", "hook_attn_out", "hook_mlp_out", "hook_embed")
_PROCESSING = ("center_writing_weights", "center_unembed", "fold_ln", "fold_value_biases")
_HARMLESS_OPTIONS = ("device", "device_map", "dtype", "torch_dtype", "n_devices", "attn_implementation", "n_ctx")


@cache
def directory() -> dict[str, Any]:
    """SAELens's published SAEs, by release."""
    files = "pretrained_saes.yaml", "loading/pretrained_saes_directory.py"
    entries = _remembered("sae_lens", files, _read_directory)
    return {name: SimpleNamespace(**entry) for name, entry in entries.items()}


def read_release(release: str, sae_id: str, root: Path | None = None) -> Checkpoint:
    from sae_lens import SAE

    try:
        # The warnings are about conventions, which we apply or refuse.
        with _files_from(root), warnings.catch_warnings(action="ignore"):
            sae = SAE.from_pretrained(release, sae_id)
    except Exception as error:  # its many loaders raise whatever their HTTP clients and readers do
        raise EvokerError(download_problem(f"the SAE {release}:{sae_id}", error)) from None
    return read_object(sae)


def read_folder(folder: Path, overrides: dict[str, Any], scale: float | None) -> Checkpoint:
    """`overrides` and `scale` are what SAELens's directory adds to the config."""
    config = read_config(folder / "cfg.json") | overrides
    limits.check_file(folder / WEIGHTS, limits.WEIGHT_BYTES)
    # SAELens would read any other function as a ReLU.
    if (function := config.get("activation_fn_str") or config.get("activation_fn")) not in (None, "relu", "topk"):
        raise unsupported(f"the activation function {function}")
    try:
        with warnings.catch_warnings(action="ignore"):
            sae = saelens_plain.load(config, folder / WEIGHTS) or _load_folder(folder, config)
            _fold_normalisation(sae, folder, scale)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise EvokerError(f"Cannot load the SAE in {folder}: {type(error).__name__}: {cause}") from None
    return replace(read_object(sae), examples=examples_in(folder))


@torch.no_grad()
def read_object(sae: Any) -> Checkpoint:
    metadata = sae.cfg.metadata
    _check_conventions(sae.cfg)
    return Checkpoint(
        encoder=_encoder(sae),
        decoder=sae.W_dec.detach(),
        model=hub_id(metadata.model_name) if metadata.model_name else None,
        site=metadata.hook_name,
        output_site=metadata.hook_name_out,
        prepend_bos=metadata.prepend_bos is not False,
        neuronpedia=metadata.neuronpedia_id,
        less_value_bias=_processed(metadata, "fold_value_biases", "hook_z"),
        b_dec=sae.b_dec.detach(),
        skip=sae.W_skip.detach() if hasattr(sae, "W_skip") else None,
        unit_decoder=getattr(sae.cfg, "rescale_acts_by_decoder_norm", False),
    )


def hub_id(name: str) -> str:
    name = _aliases().get(name, name)
    # The hub only redirects these old names.
    return f"openai-community/{name}" if name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl") else name


@cache
def _aliases() -> dict[str, str]:
    files = "tools/model_registry/data/model_aliases.json", "tools/model_registry/registry_io.py"
    return _remembered("transformer_lens", files, _read_aliases)


def _read_aliases() -> dict[str, str]:
    from transformer_lens.tools.model_registry.registry_io import load_model_aliases, resolve_model_alias

    return {alias: resolve_model_alias(alias) for aliases in load_model_aliases().values() for alias in aliases}


def _read_directory() -> dict[str, Any]:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return {name: vars(entry) for name, entry in get_pretrained_saes_directory().items()}


def _remembered(package: str, files: tuple[str, ...], read: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A table that a package makes from these `files` of its own. Importing it takes longer than loading GPT-2."""
    spec = find_spec(package)
    if not spec or not spec.origin:
        return read()
    try:
        key = package, [xxhash.xxh3_128_hexdigest((Path(spec.origin).parent / file).read_bytes()) for file in files]
    except OSError:  # a version that keeps them elsewhere
        return read()
    return json.loads(cached("tables", key, lambda: json.dumps(read()).encode()))


@contextmanager
def _files_from(root: Path | None) -> Iterator[None]:
    """SAELens's loaders take no folder, and some ask the hub for shapes even when the file is in the cache."""
    from sae_lens.loading import pretrained_sae_loaders as loaders

    def find(repo_id: str, filename: str, subfolder: str | None = None, **_options: Any) -> str:
        path = Path(root or "", subfolder or "", filename)
        if not path.is_file():
            raise EntryNotFoundError(f"there is no {path}")
        return str(path)

    def shapes(repo_id: str, filename: str) -> dict[str, list[int]]:
        with safe_open(loaders.hf_hub_download(repo_id, filename), "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.offset_keys()}

    with _PATCHING:
        download = find if root else loaders.hf_hub_download
        with replaced(loaders, hf_hub_download=download, get_safetensors_tensor_shapes=shapes):
            yield


def _load_folder(folder: Path, config: dict[str, Any]) -> Any:
    from sae_lens import SAE, TrainingSAE
    from sae_lens.loading.pretrained_sae_loaders import read_sae_components_from_disk

    def convert(_path: Any, device: str, cfg_overrides: dict[str, Any]) -> Any:
        settings = config | cfg_overrides | {"device": device}
        settings, arrays = read_sae_components_from_disk(settings, folder / WEIGHTS, device)
        if "log_threshold" in arrays:  # as JumpReLU's earlier training checkpoints have it
            arrays["threshold"] = arrays.pop("log_threshold").exp()
        return settings, arrays

    kind = TrainingSAE if config.get("architecture") in _BATCH_KINDS else SAE
    return kind.load_from_disk(folder, dtype="float32", converter=convert)


def _fold_normalisation(sae: Any, folder: Path, scale: float | None) -> None:
    """As training does when it ends. Until then the statistics are saved beside the weights."""
    scaler, whitening = (folder / name for name in SCALER_FILES)
    if sae.cfg.normalize_activations == "expected_average_only_in":
        scale = read_config(scaler).get("scaling_factor") if scaler.is_file() else scale
        if scale:
            sae.fold_activation_norm_scaling_factor(scale)
    elif sae.cfg.normalize_activations == "covariance_whitening" and whitening.is_file():
        shapes = {"mean": "i", "matrix": "ii", "inverse_matrix": "ii"}
        sae.fold_activation_whitening(*pick(read_arrays(whitening), shapes, whitening))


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
    centre = _processed(cfg.metadata, "center_writing_weights", *_CENTRED_HOOKS)
    return Encoder(weight.contiguous(), bias, threshold, k, centre, cfg.normalize_activations)


def _gate(sae: Any, kind: str) -> tuple[Tensor, Tensor]:
    """The bias, and the value that a pre-activation must pass."""
    if kind == "gated":  # both branches are affine in one dot product, so the gate is a threshold on the magnitude
        return sae.b_mag.float(), (sae.b_mag - sae.b_gate * sae.r_mag.exp()).float()
    if kind in _BATCH_KINDS:  # outside training, the running estimate of a batch's k-th value decides
        return sae.b_enc.float(), torch.full_like(sae.b_enc, sae.topk_threshold.item(), dtype=torch.float32)
    return sae.b_enc.float(), sae.threshold.float() if kind == "jumprelu" else torch.zeros_like(sae.b_enc)


def _kind(cfg: Any) -> str:
    return cfg.architecture().removesuffix("transcoder").removesuffix("skip_").removesuffix("_") or "standard"


def _processed(metadata: Any, option: str, *hooks: str) -> bool:
    """Was the SAE trained at one of `hooks`, under this option of TransformerLens's weight processing?"""
    return bool((metadata.model_from_pretrained_kwargs or {}).get(option)) and str(metadata.hook_name).endswith(hooks)


def _check_conventions(cfg: Any) -> None:
    metadata, normalises = cfg.metadata, cfg.normalize_activations
    options = {name for name, value in (metadata.model_from_pretrained_kwargs or {}).items() if value}
    unknown = sorted(options - {*_PROCESSING, *_HARMLESS_OPTIONS})
    less_bias = _processed(metadata, "fold_value_biases", "hook_z")
    faults = {
        f"the architecture {cfg.architecture()}": _kind(cfg) not in _KINDS,
        f"normalize_activations={normalises}": normalises not in ("none", "constant_norm_rescale", "layer_norm"),
        "an SAE on one attention head": metadata.hook_head_index is not None,
        f"a model loaded with {', '.join(unknown)}": unknown,
        "fold_ln at an MLP's input": _processed(metadata, "fold_ln", "mlp.hook_in"),
        "fold_value_biases without fold_ln": less_bias and "fold_ln" not in options,
        "fold_value_biases with a normalised input": less_bias and normalises != "none",
    }
    for fault, applies in faults.items():
        if applies:
            raise unsupported(fault)
