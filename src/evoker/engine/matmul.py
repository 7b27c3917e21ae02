"""Products on a CPU, through oneDNN wherever it beats torch's default back end.

With AVX-512 it does so at every size: on AMD's processors the default is half as fast in float32.
With AVX2 it wins only on few rows and on the vocabulary.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evoker.model import internals
from evoker.model.hooks import replaced_forward

_FEW_ROWS = 128
_MANY_OUTPUTS = 2**14
_SMALL = 2**18  # weights; below it the call costs more than it saves
_PACKED_BYTES = 1.6e9  # of weights; up to here a second copy is a fair price
_PACKED_ROWS = 768
# Packing costs what some dozens of small products save. Searches have that many, and a scan or a reply does not.
_BEFORE_PACKING = {torch.float32: 64, torch.bfloat16: 8}
_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and _INSTRUCTIONS.startswith("AVX")
_ALWAYS_WINS = _INSTRUCTIONS == "AVX512"
_DTYPES = (torch.float32, torch.bfloat16) if internals.cpu_has_bfloat16() else (torch.float32,)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for weights that need no gradient."""
    if _suits(weight) and _onednn_wins(x, weight):
        return _product(x, weight, weight, bias)
    return F.linear(x, weight, bias)


def before_packing(dtype: torch.dtype) -> int:
    """The small products that a layer does before it packs its weights."""
    return _BEFORE_PACKING.get(dtype, 0)


def route_linears(blocks: nn.Module) -> int:
    """Give plain linear layers the faster back end, and say how many. Quantised and offloaded ones stay as they are."""
    layers = _plain_linears(blocks)
    has_room = sum(layer.weight.nbytes for layer in layers) <= _PACKED_BYTES
    for layer in layers:
        layer.forward = _Linear(layer, may_pack=has_room)
    return len(layers)


@contextmanager
def routed_linears(module: nn.Module) -> Iterator[None]:
    """`route_linears` for a while, with no copy of the weights. 16-bit layers stay, and so round as they did."""
    with ExitStack() as stack:
        for layer in _plain_linears(module):
            if layer.weight.dtype == torch.float32:
                stack.enter_context(replaced_forward(layer, _Linear(layer, may_pack=False)))
        yield


class _Linear:
    """A layer that is used often keeps a copy of its weights in oneDNN's own order."""

    def __init__(self, layer: Any, may_pack: bool) -> None:
        self.weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.bias = layer.bias
        self._may_pack = may_pack
        self._small_calls = 0

    def __call__(self, x: Tensor) -> Tensor:
        is_small = _rows(x) <= _PACKED_ROWS
        self._small_calls += is_small
        is_busy = self._small_calls > before_packing(self.weight.dtype)
        if self._may_pack and is_busy and (is_small or _ALWAYS_WINS):
            return _product(x, self._packed, self.weight, self.bias)
        return linear(x, self.weight, self.bias)

    @cached_property
    def _packed(self) -> Tensor:
        # GPT-2's are stored transposed, and strips of them stay in the cache.
        rows = self.weight if self.weight.is_contiguous() else torch.cat(self.weight.split(64, 1), 1)
        return internals.onednn_pack(rows, _FEW_ROWS)


class _OneDnn(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, laid_out: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return internals.onednn_linear(x.contiguous(), laid_out, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return linear(gradients[0], context.weight.T), None, None, None


def _product(x: Tensor, laid_out: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.requires_grad:
        return _OneDnn.apply(x, laid_out, weight, bias)
    return internals.onednn_linear(x.contiguous(), laid_out, bias)


def _onednn_wins(x: Tensor, weight: Tensor) -> bool:
    if _ALWAYS_WINS:
        return weight.is_contiguous() or weight.T.is_contiguous()
    return weight.is_contiguous() and (_rows(x) <= _FEW_ROWS or len(weight) >= _MANY_OUTPUTS)


def _rows(x: Tensor) -> int:
    return x.numel() // x.shape[-1]


def _plain_linears(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if _is_plain_linear(part)]


def _is_plain_linear(module: nn.Module) -> bool:
    """A pruned layer's weight is no parameter: a hook makes it anew for each call."""
    is_stock = type(module) in (nn.Linear, Conv1D) and "forward" not in vars(module)
    return is_stock and isinstance(module.weight, nn.Parameter) and _suits(module.weight)


def _suits(weight: Any) -> bool:
    return _HAS_ONEDNN and weight.is_cpu and weight.dtype in _DTYPES and weight.numel() >= _SMALL
