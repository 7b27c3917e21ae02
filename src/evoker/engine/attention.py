"""Attention over a prefix tree packed into one row, as a transformers attention function."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from evoker.engine.compiling import Compiled

NAME = "evoker_prefix_tree"
# cuDNN's kernel plans anew for each shape, for up to half a second, and ours seldom repeat.
_GPU_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

KeysAndValues = dict[nn.Module, tuple[Tensor, Tensor]]  # for each attention layer, two of [nodes, heads, width]


@dataclass
class Tree:
    """A `Tiling` on the device, for one pass."""

    queries: Tensor
    keys: Tensor
    distance: Tensor
    cached: KeysAndValues | None = None  # of nodes that the pass leaves out; they are numbered after its own
    recorded: KeysAndValues | None = None  # is filled with the pass's own
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, like: Tensor) -> Tensor:
        """[tiles, 1, size, keys], to add to the scores."""
        if window not in self._masks:
            hidden = (self.distance < 0) | (self.distance >= (window or 2**31))
            mask = torch.zeros_like(hidden, dtype=like.dtype).masked_fill_(hidden, -torch.inf)
            self._masks[window] = mask[:, None]
        return self._masks[window].to(like.device)

    def with_cached(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.recorded is not None:
            self.recorded[layer] = keys.detach(), values.detach()
        if self.cached is None:
            return keys, values
        cached_keys, cached_values = self.cached[layer]
        return torch.cat([keys, cached_keys]), torch.cat([values, cached_values])


def _attend(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree: Tree,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    keys, values = tree.with_cached(layer, _by_node(key), _by_node(value))
    q = _by_tile(_by_node(query), tree.queries)
    k = _by_tile(keys, tree.keys)
    v = _by_tile(values, tree.keys)
    mask = tree.mask(sliding_window, q)
    scale = scaling or q.shape[-1] ** -0.5
    # In bfloat16, a CPU's fused kernel is the slower one: five times so for a gradient.
    if softcap or (q.is_cpu and q.dtype == torch.bfloat16):
        mixed = explicit_attention(q, k, v, mask, scale, softcap)
    else:
        mixed = _fused_attention(q, k, v, mask, scale)
    return mixed.transpose(1, 2).flatten(0, 1)[None, : query.shape[2]], None


def _by_node(x: Tensor) -> Tensor:
    """[1, heads, nodes, width] -> [nodes, heads, width]"""
    return x[0].transpose(0, 1)


def _by_tile(x: Tensor, nodes: Tensor) -> Tensor:
    """[nodes, heads, width] -> [tiles, heads, size, width]"""
    rows = x.index_select(0, nodes.flatten().to(x.device))
    return rows.unflatten(0, nodes.shape).transpose(1, 2)


def _fused_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
    if q.is_cpu:
        return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=q.shape[1] != k.shape[1])
    with sdpa_kernel(_GPU_KERNELS):
        return attention_without_gqa(q, k, v, mask, scale)


def attention_without_gqa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
    """A GPU's fused kernel takes a mask or grouped heads, not both. So a key head's query heads become more queries."""
    tiles, heads, size, width = q.shape
    group = heads // k.shape[1]
    stacked = q.reshape(tiles, k.shape[1], group * size, width)
    mixed = F.scaled_dot_product_attention(stacked, k, v, mask.repeat(1, 1, group, 1), scale=scale)
    return mixed.reshape(tiles, heads, size, -1)


@Compiled
def explicit_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, cap: float | None) -> Tensor:
    grouped = q.unflatten(1, (k.shape[1], -1))  # [tiles, key heads, group, size, width]
    products = grouped @ k[:, :, None].mT
    if cap:
        scores = torch.add(mask[:, None], (products * (scale / cap)).tanh(), alpha=cap)
    else:
        scores = torch.add(mask[:, None], products, alpha=scale)
    return (scores.softmax(-1) @ v[:, :, None]).flatten(1, 2)


AttentionInterface.register(NAME, _attend)
