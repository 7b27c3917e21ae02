"""Laying prompts out for a forward pass, with each shared prefix computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evoker.model import Ids

Ints = NDArray[np.int64]

WHOLE = 2**62  # a budget that splits nothing


@dataclass(frozen=True)
class Batch:
    """Prompts whose tokens are numbered as nodes: the rows of the pass's flattened tensors."""

    members: Ints  # [prompts] which of the caller's prompts these are
    ids: Ints  # [prompts, width], padded
    lengths: Ints  # [prompts]
    nodes: Ints  # [prompts, width] each token's node
    owner: Ints  # [nodes] the first prompt that has each node
    position: Ints  # [nodes] where in that prompt
    position_ids: Ints | None = None  # [nodes] what the model is told, if that differs

    @property
    def last(self) -> Ints:
        """Each member's last node."""
        return self.nodes[np.arange(len(self.nodes)), self.lengths - 1][-len(self.members) :]

    @property
    def row(self) -> tuple[Ints, Ints]:
        """The nodes' tokens and positions, as the model is given them."""
        return self.ids[self.owner, self.position], self.position if self.position_ids is None else self.position_ids


def tree_batches(prompts: Sequence[Ids], budget: int, shareable: Sequence[int] | None = None) -> Iterator[Batch]:
    """Batches of about `budget` nodes that each form a prefix tree, numbered depth first.

    A prompt shares at most its first `shareable` tokens with the others.
    """
    order = np.array(sorted(range(len(prompts)), key=prompts.__getitem__))
    ids, lengths = pad([prompts[i] for i in order])
    limit = lengths if shareable is None else np.asarray(shareable)[order]
    shared = np.zeros_like(lengths)
    shared[1:] = np.minimum((ids[1:] == ids[:-1]).cumprod(1).sum(1), np.minimum(limit[1:], limit[:-1]))
    for part in _split(lengths - shared, budget):
        shared[part.start] = 0
        position = np.arange(lengths[part].max())
        new = (position >= shared[part, None]) & (position < lengths[part, None])
        # A token that is not new is the node above it, and numbers only grow downwards.
        nodes = np.maximum.accumulate(np.where(new, new.cumsum().reshape(new.shape) - 1, 0), axis=0)
        yield Batch(order[part], ids[part, : len(position)], lengths[part], nodes, *new.nonzero())


class Splice(NamedTuple):
    """A parent prompt with one token swapped in or inserted, before its last."""

    parent: Ids
    position: int
    token: int
    inserts: bool

    @property
    def prompt(self) -> Ids:
        return (*self.parent[: self.position], self.token, *self.parent[self.position + (not self.inserts) :])


def spliced_batches(splices: Sequence[Splice], budget: int) -> Iterator[Batch]:
    """Batches that give each splice two nodes, its new token and its last. The rest are the parent's, as they were.

    The parents are the first rows, and are not among `members`.
    """
    for part in _split(np.full(len(splices), 2), budget):
        own = splices[part]
        parents = list(dict.fromkeys(splice.parent for splice in own))
        (tree,) = tree_batches(parents, WHOLE)
        row = {parents[member]: i for i, member in enumerate(tree.members)}
        above, at, inserts = np.array([(row[s.parent], s.position, s.inserts) for s in own]).T
        ids, lengths = pad([*row, *(splice.prompt for splice in own)])
        column, rows = np.arange(ids.shape[1]), len(row) + np.arange(len(own))
        source = np.vstack([np.tile(column, (len(row), 1)), column - inserts[:, None] * (column > at[:, None])])
        nodes = tree.nodes[np.r_[: len(row), above][:, None], source.clip(max=tree.nodes.shape[1] - 1)]
        position = np.stack([at, lengths[rows] - 1], 1)
        nodes[rows[:, None], position] = len(tree.owner) + np.arange(position.size).reshape(-1, 2)
        # An insert moves nothing, so the last token differs from its parent's only by seeing the new one.
        told = (position - inserts[:, None]).clip(min=1)
        owner, members = np.r_[tree.owner, rows.repeat(2)], np.arange(part.start, part.stop)
        yield Batch(members, ids, lengths, nodes, owner, *(np.r_[tree.position, x.ravel()] for x in (position, told)))


def padded_batches(prompts: Sequence[Ids], budget: int) -> Iterator[Batch]:
    """Ordinary batches. Padding goes on the right, where a causal model needs no mask for it."""
    order = np.argsort([len(prompt) for prompt in prompts], kind="stable")
    ids, lengths = pad([prompts[i] for i in order])
    for part in _split(lengths, budget):
        block = ids[part, : lengths[part].max()]
        nodes = np.arange(block.size).reshape(block.shape)
        yield Batch(order[part], block, lengths[part], nodes, *np.divmod(nodes.ravel(), block.shape[1]))


def pad(prompts: Sequence[Ids]) -> tuple[Ints, Ints]:
    lengths = np.fromiter(map(len, prompts), np.int64, len(prompts))
    ids = np.zeros((len(prompts), lengths.max()), np.int64)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.fromiter(chain.from_iterable(prompts), np.int64)
    return ids, lengths


def _split(costs: Ints, budget: int) -> list[slice]:
    """Runs of nearly equal cost, so that no pass is a small remainder."""
    total = costs.cumsum()
    marks = np.linspace(0, total[-1], -(-total[-1] // budget) + 1)[1:-1]
    cuts = np.unique([0, *np.searchsorted(total, marks, "right"), len(costs)]).tolist()
    return list(map(slice, cuts[:-1], cuts[1:]))
