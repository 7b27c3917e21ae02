"""Float32 products on a CPU. oneDNN beats the default back end only on few rows and on the vocabulary."""

from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_FEW_ROWS = 128
_MANY_OUTPUTS = 2**14
_SMALL = 2**18  # weights; below it the call costs more than it saves
_PACKED = 4e8  # weights; up to here a second copy is a fair price
_PACKED_ROWS = 768
_BEFORE_PACKING = 8  # small products, which is more than a scan or a corpus needs
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for weights that need no gradient."""
    if (_rows(x) <= _FEW_ROWS or len(weight) >= _MANY_OUTPUTS) and _suits(weight) and weight.is_contiguous():
        return _OneDnn.apply(x, weight, weight, bias)
    return F.linear(x, weight, bias)


def route_linears(blocks: nn.Module) -> None:
    """Give plain linear layers the faster back end. Quantised and offloaded ones stay as they are."""
    plain: list[Any] = [m for m in blocks.modules() if type(m) in (nn.Linear, Conv1D) and "forward" not in vars(m)]
    layers = [layer for layer in plain if _suits(layer.weight)]
    has_room = sum(layer.weight.numel() for layer in layers) <= _PACKED
    for layer in layers:
        layer.forward = _Linear(layer, has_room)


class _Linear:
    """A layer that is used often keeps a copy of its weights in oneDNN's own order, if there is room."""

    def __init__(self, layer: Any, has_room: bool) -> None:
        self.weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.bias, self._has_room, self._small_calls = layer.bias, has_room, 0

    @cached_property
    def _packed(self) -> Tensor:
        # GPT-2's are stored transposed, and strips of them stay in the cache.
        rows = self.weight if self.weight.is_contiguous() else torch.cat(self.weight.split(64, 1), 1)
        return torch.ops.mkldnn._reorder_linear_weight(rows, _FEW_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        is_small = _rows(x) <= _PACKED_ROWS
        self._small_calls += is_small
        if is_small and self._has_room and self._small_calls > _BEFORE_PACKING:
            return _OneDnn.apply(x, self._packed, self.weight, self.bias)
        return linear(x, self.weight, self.bias)

    def __deepcopy__(self, _memo: object) -> Self:
        return self


class _OneDnn(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, laid_out: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), laid_out, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return linear(gradients[0], context.weight.T), None, None, None


def _rows(x: Tensor) -> int:
    return x.numel() // x.shape[-1]


def _suits(weight: Any) -> bool:
    return _HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _SMALL
