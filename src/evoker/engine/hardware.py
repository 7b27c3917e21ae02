"""Choices that depend on the device."""

import torch

from evoker.model import Model
from evoker.model.network import FAMILIES

GPU_SEARCHES = 32


def search_dtype(model: Model) -> torch.dtype:
    """bfloat16 where the hardware has matrix instructions for it; emulating it is several times slower."""
    network = model.network
    if model.exact or network.dtype != torch.float32 or _is_spread_or_quantised(model):
        return network.dtype
    if model.device.type == "cuda":
        weights = sum(weight.numel() * 2 for weight in network.module.parameters())
        fast = torch.cuda.is_bf16_supported(including_emulation=False) and weights < _free(model.device) / 2
    else:
        fast = model.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if fast else torch.float32


def token_budget(model: Model) -> int:
    """Tokens in one pass: on a CPU what stays in cache, on a GPU what fits."""
    if model.device.type != "cuda":
        return 1536
    per_token = 64 * model.width  # bytes: an MLP's few widest temporaries
    return max(256, min(32768, _free(model.device) // (8 * per_token)))


def concurrency(model: Model) -> int:
    """Searches run side by side."""
    return GPU_SEARCHES if model.device.type == "cuda" else 16


def outruns_tokeniser(model: Model) -> bool:
    """Does scoring a prompt cost less than checking that it tokenises back?"""
    return model.device.type != "cpu"


def suits_graphs(model: Model) -> bool:
    """Other families may wait for the device inside a pass, which a graph cannot record."""
    config = model.network.config
    rope = getattr(config, "rope_parameters", None) or {}
    is_static = config.model_type in FAMILIES and rope.get("rope_type") not in ("dynamic", "longrope")
    return model.device.type == "cuda" and is_static and not _is_spread_or_quantised(model)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def _free(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _is_spread_or_quantised(model: Model) -> bool:
    module = model.network.module
    return getattr(module, "is_quantized", False) or len({weight.device for weight in module.parameters()}) > 1
