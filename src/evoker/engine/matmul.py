"""Float32 products on a CPU. oneDNN beats the default back end only on few rows and on the vocabulary."""

from collections import defaultdict
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_FEW_ROWS = 128
_MANY_OUTPUTS = 2**14
_SMALL = 2**18  # weights; below it the call costs more than it saves
_PACKED = 4e8  # weights; up to here a second copy is a fair price
_PACKED_ROWS = 768
_BEFORE_PACKING = 8  # small products, which is more than a scan or a corpus needs
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")

Store = dict[int, Tensor]  # a layer's packed weights, under the hash of those that they were made from
_STORES: WeakKeyDictionary[object, dict[int, Store]] = WeakKeyDictionary()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for weights that need no gradient."""
    if (_rows(x) <= _FEW_ROWS or len(weight) >= _MANY_OUTPUTS) and _suits(weight) and weight.is_contiguous():
        return _OneDnn.apply(x, weight, weight, bias)
    return F.linear(x, weight, bias)


def route_linears(blocks: nn.Module, owner: object) -> None:
    """Give plain linear layers the faster back end. Quantised and offloaded ones stay as they are.

    Packed weights live as long as `owner`. Made anew for each call, they would leave the heap larger each time.
    """
    plain: list[Any] = [m for m in blocks.modules() if type(m) in (nn.Linear, Conv1D) and "forward" not in vars(m)]
    layers = [layer for layer in plain if _suits(layer.weight)]
    has_room = sum(layer.weight.numel() for layer in layers) <= _PACKED
    stores = _STORES.setdefault(owner, defaultdict(dict))
    for place, layer in enumerate(layers):
        layer.forward = _Linear(layer, stores[place] if has_room else None)


class _Linear:
    """A layer that is used often keeps a copy of its weights in oneDNN's own order, if it has a `store`."""

    def __init__(self, layer: Any, store: Store | None) -> None:
        self.weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.bias, self._stored, self._store, self._small_calls = layer.bias, layer.weight, store, 0

    def __call__(self, x: Tensor) -> Tensor:
        is_small = _rows(x) <= _PACKED_ROWS
        self._small_calls += is_small
        if is_small and self._small_calls > _BEFORE_PACKING and self._packed is not None:
            return _OneDnn.apply(x, self._packed, self.weight, self.bias)
        return linear(x, self.weight, self.bias)

    @cached_property
    def _packed(self) -> Tensor | None:
        if self._store is None:
            return None
        digest = xxhash.xxh3_128_intdigest(self._stored.detach().contiguous().numpy().data)  # weights can be edited
        if digest not in self._store:
            self._store.clear()
            # GPT-2's are stored transposed, and strips of them stay in the cache.
            rows = self.weight if self.weight.is_contiguous() else torch.cat(self.weight.split(64, 1), 1)
            self._store[digest] = torch.ops.mkldnn._reorder_linear_weight(rows, _FEW_ROWS)
        return self._store[digest]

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
