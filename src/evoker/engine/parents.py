"""Keys and values left by gradient passes, so that a prompt's children need not work out its prefix again."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from evoker.engine.batches import Batch, Ints
from evoker.model import Ids

Row = tuple[list[Tensor], int]  # a pass's tensors, each [nodes, ...], and one of its nodes


class Parents:
    """One search's prefixes. They are large, so only those of its last two gradient requests stay."""

    def __init__(self) -> None:
        self.rows: ChainMap[Ids, Row] = ChainMap()

    def age(self) -> None:
        self.rows = ChainMap({}, self.rows.maps[0])

    def keep(self, prompt: Ids, nodes: Ints, tensors: list[Tensor]) -> None:
        for length, node in enumerate(nodes[: len(prompt)].tolist(), 1):
            self.rows[prompt[:length]] = tensors, node


def known_rows(parents: Iterable[Parents | None]) -> dict[Ids, Row]:
    return {prefix: row for own in filter(None, parents) for rows in own.rows.maps for prefix, row in rows.items()}


def without_known(batch: Batch, known: dict[Ids, Row]) -> tuple[Batch, list[Tensor]]:
    """The batch less its known nodes, and their rows of the kept tensors. Known nodes are numbered after the rest."""
    sources = _found(batch, known)
    if not sources:
        return batch, []
    given = [node for found in sources for node, _ in found]
    left = np.setdiff1d(np.arange(len(batch.position)), given, assume_unique=True)
    told = None if batch.position_ids is None else batch.position_ids[left]
    nodes = np.r_[left, given].argsort()[batch.nodes]
    smaller = replace(batch, nodes=nodes, owner=batch.owner[left], position=batch.position[left], position_ids=told)
    return smaller, [torch.cat(parts) for parts in zip(*map(_gathered, sources), strict=True)]


def _found(batch: Batch, known: dict[Ids, Row]) -> list[list[tuple[int, Row]]]:
    """The known nodes, grouped by the pass that left them. A node whose output is wanted has to run."""
    plain = np.ones(len(batch.position), bool) if batch.position_ids is None else batch.position_ids == batch.position
    plain[batch.last] = False
    prompts, sources = list(map(tuple, batch.ids.tolist())), defaultdict(list)
    for node, owner, position in np.c_[np.arange(len(plain)), batch.owner, batch.position][plain].tolist():
        if row := known.get(prompts[owner][: position + 1]):
            sources[id(row[0])].append((node, row))
    return list(sources.values())


def _gathered(found: Sequence[tuple[int, Row]]) -> list[Tensor]:
    tensors, index = found[0][1][0], torch.tensor([node for _, (_, node) in found])
    return [x.index_select(0, index.to(x.device)) for x in tensors]
