"""Choices that depend on the device."""

import torch

from evoker.model import Model, memory, precision

GPU_SEARCHES = 32
_CPU_SEARCHES = 16
_CPU_TOKENS = 1536  # their activations stay in the cache
_CPU_LOGIT_BYTES = 2**28
_GPU_TOKENS = 256, 32768  # the fewest and the most
_PASS_SHARE = 8  # a pass may take one part in this many of a GPU's free memory
_TINY = 2**17  # layers times the squared width, below which a CPU runs two tokens in the time of one such check
_BYTES_A_LOGIT = 12  # the logit, its float32 copy and its softmax


def why_not_bfloat16(model: Model) -> str | None:
    """Why a search should not run on a bfloat16 copy of the model."""
    network = model.network
    if model.exact:
        return f"you chose {model.dtype}"
    if network.dtype != torch.float32:
        return f"the model is in {model.dtype}"
    if network.is_spread_or_quantised:
        return "the model is quantised, or spread over devices"
    if model.snapshot.user_code:
        return f"the model has {model.snapshot.user_code[0]}, which may need its own dtype"
    if not precision.has_fast_bfloat16(model.device):
        return f"this {model.device.type.upper()} has no bfloat16 matrix instructions"
    free = memory.free_bytes(model.device)
    copy = 2 * (sum(weight.numel() for weight in network.module.parameters()) + model.unembedding.numel())
    if free is not None and not precision.fits(copy, free):
        return "the GPU has no room for a second copy of the weights"
    return None


def token_budget(model: Model) -> int:
    """Tokens in one pass."""
    free = memory.free_bytes(model.device)
    if free is None:
        return _CPU_TOKENS
    per_token = 64 * model.width  # bytes: an MLP's few widest temporaries
    return min(max(free // _PASS_SHARE // per_token, _GPU_TOKENS[0]), _GPU_TOKENS[1])


def logit_budget(model: Model) -> int:
    """Rows of logits at a time. With a large vocabulary, one row takes as much memory as twenty tokens."""
    free = memory.free_bytes(model.device)
    room = _CPU_LOGIT_BYTES if free is None else min(free // _PASS_SHARE, 2**33)
    return max(1, room // (_BYTES_A_LOGIT * len(model.unembedding)))


def concurrency(model: Model) -> int:
    """Searches run side by side."""
    return GPU_SEARCHES if is_gpu(model) else _CPU_SEARCHES


def is_gpu(model: Model) -> bool:
    return memory.free_bytes(model.device) is not None


def outruns_tokeniser(model: Model) -> bool:
    """Does scoring a prompt cost less than checking that it tokenises back?"""
    return model.device.type != "cpu" or model.width**2 * len(model.network.blocks) < _TINY


def why_no_graphs(model: Model) -> str | None:
    """A graph cannot record a pass that waits for the device."""
    network = model.network
    rope = getattr(network.config, "rope_parameters", None) or {}
    if model.device.type != "cuda":
        return "they need a CUDA device"
    if not network.is_tested_family:
        return f"they are not tested with {network.config.model_type} models"
    if rope.get("rope_type") in ("dynamic", "longrope"):
        return "the model's rotary embedding depends on the text's length"
    return "the model is quantised, or spread over devices" if network.is_spread_or_quantised else None
