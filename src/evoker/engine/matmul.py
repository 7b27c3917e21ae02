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
_COPIED = 4e8  # weights; up to here a second copy is a fair price
_BEFORE_COPYING = 5  # small products, which is as many as a scan or a corpus ever needs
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
    sizes = [layer.weight.numel() * isinstance(layer, Conv1D) for layer in layers]
    sizes = sizes if sum(sizes) <= _COPIED else [0] * len(sizes)
    # One block, which goes back to the system whole. Many smaller ones would stay in the heap, more with each call.
    for layer, room in zip(layers, torch.empty(sum(sizes)).split(sizes), strict=True):
        layer.forward = _Linear(layer, room)


class _Linear:
    """GPT-2 stores its weights transposed, which oneDNN reads slowly. They are copied to `room`, if it has any."""

    def __init__(self, layer: Any, room: Tensor) -> None:
        self.weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.bias, self._room, self._small_calls = layer.bias, room, 0

    @cached_property
    def _copy(self) -> Tensor:
        return torch.cat(self.weight.split(64, 1), 1, out=self._room.view(self.weight.shape))  # in cache-sized strips

    def __call__(self, x: Tensor) -> Tensor:
        is_small = _rows(x) <= _FEW_ROWS
        self._small_calls += is_small
        if is_small and len(self._room) and self._small_calls > _BEFORE_COPYING:
            return _OneDnn.apply(x, self._copy, self.weight, self.bias)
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
