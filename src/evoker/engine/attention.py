"""Attention over a prefix tree packed into one row, as a transformers attention function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface

from evoker.engine.batches import Batch, Ints
from evoker.engine.fusion import Compiled

NAME = "evoker_prefix_tree"
_TILE = 32


Keys = Callable[[Tensor], Tensor]  # sees each block's keys and then its values, [nodes, heads, width], and may add rows


def lay_out(batch: Batch, rounded: Callable[[int], int] | None = None) -> tuple[Ints, Ints, Ints]:
    """The arrays of `Tiles`. With `rounded`, the counts of tiles and keys are padded up to what it gives."""
    count, depth = len(batch.position), batch.ids.shape[1]
    size = max(_TILE, depth) if rounded else min(count, max(_TILE, depth))
    tiles = (rounded or int)(-(-count // size))
    queries = np.arange(tiles * size).reshape(-1, size).clip(max=count - 1)  # [tiles, size]
    back = batch.position[queries][..., None] - np.arange(depth)  # [tiles, size, depth]
    tile, query, column = (back >= 0).nonzero()
    seen = batch.nodes[batch.owner[queries[tile, query]], column]
    # Number each tile's distinct keys from 0.
    stride = seen.max() + 1
    pairs, slot = np.unique(tile * stride + seen, return_inverse=True)
    slot -= np.searchsorted(pairs, np.arange(tiles) * stride)[tile]
    keys = np.zeros((tiles, size * (slot.max() // size + 1) if rounded else slot.max() + 1), np.int64)
    keys[tile, slot] = seen
    distance = np.full((*queries.shape, keys.shape[1]), -1)
    distance[tile, query, slot] = back[tile, query, column]
    return queries, keys, distance


class Tiles:
    """Runs of consecutive nodes, each with the keys that any of them can see.

    Neighbours share most of their ancestors, so attention is one small dense problem a tile.
    """

    def __init__(self, queries: Tensor, keys: Tensor, distance: Tensor, extend: Keys | None = None) -> None:
        self.queries, self.keys, self.distance, self.extend = queries, keys, distance, extend
        self._masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, like: Tensor) -> Tensor:
        if window not in self._masks:
            hidden = (self.distance < 0) | (self.distance >= (window or 2**31))
            self._masks[window] = torch.zeros_like(hidden, dtype=like.dtype).masked_fill_(hidden, -torch.inf)[:, None]
        return self._masks[window].to(like.device)


def _gather(x: Tensor, index: Tensor, extend: Keys | None = None) -> Tensor:
    """[1, heads, nodes, width] -> [tiles, heads, size, width]"""
    rows = x[0].transpose(0, 1)
    rows = (extend(rows) if extend else rows).index_select(0, index.flatten().to(x.device))
    return rows.unflatten(0, index.shape).transpose(1, 2)


@Compiled
def _capped_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scaling: float, cap: float) -> Tensor:
    grouped = q.unflatten(1, (k.shape[1], -1))  # [tiles, key heads, group, size, width]
    scores = (grouped @ k[:, :, None].mT * (scaling / cap)).tanh() * cap + mask[:, None]
    return (scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v[:, :, None]).flatten(1, 2)


def _attend(
    _module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tiles: Tiles,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    q, k, v = _gather(query, tiles.queries), *(_gather(x, tiles.keys, tiles.extend) for x in (key, value))
    mask = tiles.mask(sliding_window, q)
    if softcap:
        mixed = _capped_attention(q, k, v, mask, scaling or q.shape[-1] ** -0.5, softcap)
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=scaling, enable_gqa=q.shape[1] != k.shape[1])
    return mixed.transpose(1, 2).flatten(0, 1)[None, : query.shape[2]], None


AttentionInterface.register(NAME, _attend)
