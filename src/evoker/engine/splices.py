"""Edited prompts at one or two nodes each: an estimate that leaves out effects through the tokens in between.

Only the new token and the last one are computed. The others keep the keys and values that they have in the parent:

    parent            BOS the cat sat on          nodes 0 1 2 3 4
    swap at 2         BOS the dog sat on          nodes 0 1 5 3 6       `sat` still has `cat` before it
    insert at 2       BOS the big cat sat on      nodes 0 1 7 2 3 8
    delete at 2       BOS the sat on              nodes 0 1 3 9

So a candidate costs at most two tokens, wherever its edit is. With no token in between, the estimate is exact.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evoker.engine.batches import WHOLE, Batch, Ints, split
from evoker.engine.prefix_tree import tree_batches
from evoker.model import Ids

_MOST_NODES = 2


class Splice(NamedTuple):
    """A parent prompt with one token swapped, inserted or deleted. Its last token is never deleted."""

    parent: Ids
    position: int
    token: int
    growth: int  # 0 for a swap, 1 for an insert, -1 for a deletion

    @property
    def prompt(self) -> Ids:
        new = (self.token,) if self.growth >= 0 else ()
        return self.parent[: self.position] + new + self.parent[self.position + len(new) - self.growth :]


def spliced_batches(splices: Sequence[Splice], budget: int) -> Iterator[Batch]:
    """The parents are each batch's first rows, and are not among its `members`."""
    for part in split(np.full(len(splices), _MOST_NODES), budget):
        yield _spliced(splices[part], members=np.arange(part.start, part.stop))


def _spliced(splices: Sequence[Splice], members: Ints) -> Batch:
    parents, *fields = zip(*splices, strict=True)
    edited_at, tokens, growth = np.array(fields)
    tree, parent_row = _tree_of(parents)
    ids = _inherited(tree.ids, parent_row, edited_at, growth)
    nodes = _inherited(tree.nodes, parent_row, edited_at, growth)
    lengths = np.concatenate([tree.lengths, tree.lengths[parent_row] + growth])

    own_row = len(tree.ids) + np.arange(len(splices))
    has_token = growth >= 0
    ids[own_row[has_token], edited_at[has_token]] = tokens[has_token]

    last = lengths[own_row] - 1
    is_computed = np.stack([has_token & (edited_at < last), np.ones_like(has_token)], 1)  # [splices, 2]
    splice, _ = is_computed.nonzero()
    computed_at = np.stack([edited_at, last], 1)[is_computed]
    nodes[own_row[splice], computed_at] = tree.size + np.arange(len(splice))

    # The tokens in between cannot move. So an insert shares the position before it, and a deletion leaves a gap.
    has_between = edited_at + has_token < last
    position_ids = (computed_at - (growth * has_between)[splice]).clip(min=1)
    return Batch(
        members,
        ids,
        lengths,
        nodes,
        owner=np.concatenate([tree.owner, own_row[splice]]),
        position=np.concatenate([tree.position, computed_at]),
        position_ids=np.concatenate([tree.position, position_ids]),
        is_tree=True,
    )


def _tree_of(parents: Sequence[Ids]) -> tuple[Batch, Ints]:
    """The distinct parents as a tree, and each parent's row in it."""
    distinct = list(dict.fromkeys(parents))
    (tree,) = tree_batches(distinct, WHOLE)
    row_of = {distinct[member]: row for row, member in enumerate(tree.members)}
    return tree, np.fromiter(map(row_of.__getitem__, parents), np.int64)


def _inherited(rows: Ints, parent_row: Ints, edited_at: Ints, growth: Ints) -> Ints:
    """The parents' rows, and below them each splice's parent's, moved by one from an insert or a deletion on."""
    widest = rows.shape[1] - 1
    column = np.arange(rows.shape[1] + max(0, growth.max()))
    parent_column = column - growth[:, None] * (column >= edited_at[:, None])
    return np.vstack([rows[:, column.clip(max=widest)], rows[parent_row[:, None], parent_column.clip(0, widest)]])
