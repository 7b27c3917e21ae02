"""What gradient passes leave behind, so that a prompt's children need not compute its prefix again."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine.attention import KeysAndValues
from evoker.engine.batches import Batch, Ints


@dataclass(frozen=True, eq=False)
class States:
    """For some nodes, all that a later pass needs of them."""

    residual: Tensor  # [nodes, width], entering the deepest block
    keys_and_values: KeysAndValues

    def at(self, nodes: list[int]) -> "States":
        index = torch.tensor(nodes)
        chosen = {
            layer: (keys.index_select(0, index), values.index_select(0, index))
            for layer, (keys, values) in self.keys_and_values.items()
        }
        return States(self.residual.index_select(0, index), chosen)

    @staticmethod
    def joined(parts: list["States"]) -> "States":
        both = {}
        for layer in parts[0].keys_and_values:
            keys, values = zip(*(part.keys_and_values[layer] for part in parts), strict=True)
            both[layer] = torch.cat(keys), torch.cat(values)
        return States(torch.cat([part.residual for part in parts]), both)


class Entry(NamedTuple):
    states: States  # of a whole pass
    node: int


Entries = dict[int, Entry]  # by the hash of a prefix


class PrefixCache:
    """One search's prefixes. They are large, so only those of its last two gradient requests stay."""

    def __init__(self) -> None:
        self.older: Entries = {}
        self.newer: Entries = {}

    def forget_oldest(self) -> None:
        self.older = self.newer
        self.newer = {}

    def keep(self, ids: Ints, nodes: Ints, states: States) -> None:
        """`nodes` are the rows of `states` for one prompt's `ids`."""
        for prefix, node in zip(_prefix_hashes(ids).tolist(), nodes.tolist(), strict=True):
            self.newer[prefix] = Entry(states, node)


def pooled(caches: Iterable[PrefixCache | None]) -> Entries:
    entries: Entries = {}
    for cache in filter(None, caches):
        entries |= cache.older
        entries |= cache.newer
    return entries


def without_cached(batch: Batch, entries: Entries) -> tuple[Batch, States | None]:
    """The batch less its cached nodes, and their states. Cached nodes are numbered after the ones that are left."""
    hits = _hits_by_pass(batch, entries) if entries and batch.is_tree else {}
    if not hits:
        return batch, None
    cached = [node for own in hits.values() for node in own]
    left = np.setdiff1d(np.arange(batch.size), cached, assume_unique=True)
    new_number = np.concatenate([left, cached]).argsort()
    smaller = replace(
        batch,
        nodes=new_number[batch.nodes],
        owner=batch.owner[left],
        position=batch.position[left],
        position_ids=batch.position_ids[left],
    )
    return smaller, States.joined([states.at(list(own.values())) for states, own in hits.items()])


def _hits_by_pass(batch: Batch, entries: Entries) -> dict[States, dict[int, int]]:
    """For each earlier pass, this batch's nodes that it has, and their nodes there."""
    may_be_cached = batch.position_ids == batch.position
    may_be_cached[batch.last] = False  # their sites are what the pass is for
    nodes = np.flatnonzero(may_be_cached)
    prefixes = _prefix_hashes(batch.ids)[batch.owner[nodes], batch.position[nodes]]
    hits: dict[States, dict[int, int]] = defaultdict(dict)
    for node, prefix in zip(nodes.tolist(), prefixes.tolist(), strict=True):
        if entry := entries.get(prefix):
            hits[entry.states][node] = entry.node
    return hits


def _prefix_hashes(ids: Ints) -> NDArray[np.uint64]:
    """64 bits for each prefix along the last axis. The prefixes themselves would take quadratic memory."""
    return ((ids + 1).astype(np.uint64) * _hash_weights(ids.shape[-1])).cumsum(-1)


@lru_cache
def _hash_weights(length: int) -> NDArray[np.uint64]:
    return np.random.PCG64(0).random_raw(length)
