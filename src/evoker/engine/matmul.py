"""Float32 products on a CPU. oneDNN beats the default back end only on few rows and on the vocabulary."""

from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_FEW_ROWS, _FEW_ROWS_PACKED = 96, 224
_MANY_OUTPUTS = 2**14
_SMALL = 2**18  # weights; below it the call costs more than it saves
_PACKED_MODEL = 4e8  # parameters; up to here a second copy of the weights is a fair price
_BEFORE_PACKING = 5  # small products, which is as many as a scan or a corpus ever needs
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for weights that need no gradient."""
    if (_rows(x) <= _FEW_ROWS or len(weight) >= _MANY_OUTPUTS) and _suits(weight) and weight.is_contiguous():
        return _OneDnn.apply(x, weight, weight, bias)
    return F.linear(x, weight, bias)


def route_linears(blocks: nn.Module) -> None:
    """Give plain linear layers the faster back end. Quantised and offloaded ones stay as they are."""
    packs = sum(weight.numel() for weight in blocks.parameters()) <= _PACKED_MODEL
    for layer in blocks.modules():
        if type(layer) in (nn.Linear, Conv1D) and _suits(layer.weight) and "forward" not in vars(layer):
            layer.forward = _Linear(layer, packs)


class _Linear:
    """With few rows, most of a product's time goes on rearranging the weights, so that is done once."""

    def __init__(self, layer: Any, packs: bool) -> None:
        self.weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.bias, self.packs, self._small_calls = layer.bias, packs, 0

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, _FEW_ROWS_PACKED)

    def __call__(self, x: Tensor) -> Tensor:
        is_small = _rows(x) <= _FEW_ROWS_PACKED
        self._small_calls += is_small
        if self.packs and is_small and self._small_calls > _BEFORE_PACKING:
            return _OneDnn.apply(x, self.packed, self.weight, self.bias)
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
