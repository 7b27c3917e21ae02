"""Getting a model from the Hugging Face hub, a folder or memory."""

import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer

from evoker.errors import EvokerError, first_line
from evoker.model.language_model import Model

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SMALL = 1.5e9  # parameters: up to here a CPU runs the model in float32


def load_model(model: Any, tokenizer: Any = None, device: str | None = None, dtype: str | None = None) -> Model:
    """`model` is a hub id, a folder, or a transformers model, which is used where and as it is."""
    if dtype is not None and dtype not in DTYPES:
        raise EvokerError(f"Unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}.")
    if isinstance(model, str | Path):
        module = _load_module(str(model), _placement(device), dtype)
        return Model(module, tokenizer or _fetch(AutoTokenizer, str(model)), exact=dtype is not None)
    if isinstance(model, Model):
        return model
    if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
        raise EvokerError(f"Expected a transformers causal language model, not {type(model).__name__}.")
    if device or (dtype and DTYPES[dtype] != model.dtype):
        raise EvokerError("A model in memory is never moved or cast; do that first, and leave out device and dtype.")
    if tokenizer is None and not model.config.name_or_path:
        raise EvokerError("This model has no name to find its tokeniser by; pass tokenizer=.")
    return Model(model, tokenizer or _fetch(AutoTokenizer, model.config.name_or_path), exact=dtype is not None)


def _placement(device: str | None) -> str:
    """CUDA when present. Never MPS unasked: it has given wrong numbers silently."""
    if device in (None, "auto"):
        return (device or "cuda") if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise EvokerError(f"Cannot use the device {device!r}: {first_line(error)}") from None
    return str(device)


def _load_module(name: str, device: str, dtype: str | None) -> Any:
    options = {} if device == "cpu" else {"device_map": device}
    # Otherwise transformers asks a web service to convert pickled weights.
    with patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1"):
        module, info = _fetch(
            AutoModelForCausalLM, name, dtype=dtype or "auto", use_safetensors=True, output_loading_info=True, **options
        )
    if missing := sorted(info["missing_keys"]):
        raise EvokerError(f"{name} lacks weights that a causal language model needs, such as {missing[0]}.")
    is_small = device == "cpu" and module.num_parameters() <= _SMALL and not getattr(module, "is_quantized", False)
    if is_small and dtype is None and module.dtype != torch.float32:
        return _load_module(name, device, "float32")  # not a cast, which would keep constants rounded to 16 bits
    return module


def _fetch(kind: Any, name: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        where = "" if Path(name).is_dir() else " (is that its name on the hub?)"
        raise EvokerError(download_problem(f"the model {name}{where}", error)) from None


def download_problem(what: str, error: BaseException) -> str:
    """One line on why something could not be loaded from the hub or a folder."""
    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return f"Cannot load {what}: it is gated. Accept its licence on huggingface.co, then run `hf auth login`."
    return f"Cannot load {what}: {first_line(error)}"
