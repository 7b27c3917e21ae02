"""Which tokens a gradient favours, by their embeddings and by their early residuals together.

Neighbouring positions want much the same tokens. So the vocabulary is searched once for each group of positions, along
the sum of their gradients, and a position then ranks only the pool of tokens that its group found.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine import Engine, Steps
from evoker.engine.batches import Ints
from evoker.engine.requests import Request, ban, joined, slices, spans
from evoker.model import Ids
from evoker.search.evoke.vocabulary import EARLY, Vocabulary, vocabulary_for
from evoker.search.state import Search

_POOL = 192  # tokens that a group's positions choose from
_GROUP_PULL = 0.4  # the weight of a group's direction in that of each of its positions


class Positions(NamedTuple):
    """Places in prompts to rank tokens for."""

    slopes: list[Tensor]  # together [positions, width], as `slopes_of` gives them
    current: list[int]  # the token that is there now
    closeness: list[float]  # the weight on being like it
    groups: list[int]  # the sizes of the runs of positions that share a pool
    head_inputs: list[Tensor]  # together [positions, width]; empty with no prior


class Offers(NamedTuple):
    tokens: Ints  # [positions, top], best first
    logits: NDArray[np.float32]  # of each at its position; zero with no prior


def slopes_of(search: Search, prompts: list[Ids]) -> Steps[list[Tensor]]:
    """For each prompt, the gradient at its free tokens' embeddings, and beside it that at their early residuals."""
    has_early = vocabulary_for(search.engine, search.objective.sites).early is not None
    return search.gradients(prompts, also_at=EARLY if has_early else None)


def offers_at(search: Search, positions: Positions, top: int, prior: float = 0.0) -> Steps[Offers]:
    """The `top` allowed tokens by gradient + prior · logit, where the gradient's part is in standard deviations."""
    vocabulary = vocabulary_for(search.engine, search.objective.sites)
    template = search.template
    return (yield from RankTokens(positions, vocabulary, template.banned, top, prior))


@dataclass
class RankTokens(Request[Offers]):
    positions: Positions
    vocabulary: Vocabulary
    banned: Tensor  # token ids
    top: int
    prior: float

    @property
    def key(self) -> Hashable:
        return self.vocabulary, id(self.banned), self.top, self.prior

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[Offers]:
        first = requests[0]
        positions = Positions(*map(joined, zip(*(r.positions for r in requests), strict=True)))
        directions = first.vocabulary.directions(torch.cat(positions.slopes), positions.current, positions.closeness)
        hidden = torch.cat(positions.head_inputs) if first.prior else None
        size = engine.budget.logit_rows
        groups = [positions.groups[start : start + size] for start in range(0, len(positions.groups), size)]
        parts = [
            first._rank(engine, directions[rows], None if hidden is None else hidden[rows], own)
            for own, rows in zip(groups, slices(map(sum, groups)), strict=True)
        ]
        tokens, logits = map(np.concatenate, zip(*parts, strict=True))
        return [Offers(tokens[span], logits[span]) for span in spans(r.positions.current for r in requests)]

    def _rank(self, engine: Engine, directions: Tensor, hidden: Tensor | None, groups: list[int]) -> Offers:
        vocabulary = self.vocabulary
        grouping = _Grouping(engine, groups)
        by_group = grouping.padded(directions)  # [groups, positions, width]
        shared = vocabulary.standard(by_group.sum(1))
        allowed = len(engine.network.embedding.weight) - len(self.banned)
        pools = ban(vocabulary.scores(shared), self.banned).topk(min(allowed, _POOL), sorted=False).indices

        own = vocabulary.standard(directions + _GROUP_PULL * shared[grouping.group_of])
        scores = grouping.flat(vocabulary.scores_among(grouping.padded(own), pools))
        if hidden is None:
            logits = torch.zeros_like(scores)
        else:
            logits = grouping.flat(engine.head.pooled_logits(grouping.padded(hidden), pools).to(scores.device))
        best = (scores + self.prior * logits).topk(min(allowed, self.top)).indices
        tokens = pools[grouping.group_of[:, None], best]
        return Offers(tokens.cpu().numpy(), logits.gather(1, best).cpu().numpy())


class _Grouping:
    """Moves between a row for each position, and [groups, the largest group's size] with zeros as padding."""

    def __init__(self, engine: Engine, sizes: list[int]) -> None:
        self._shape = len(sizes), max(sizes)
        group, place = (np.arange(max(sizes)) < np.array(sizes)[:, None]).nonzero()
        self.group_of = engine.tensor(group)
        self._place = engine.tensor(place)

    def padded(self, rows: Tensor) -> Tensor:
        return rows.new_zeros(*self._shape, rows.shape[1]).index_put_((self.group_of, self._place), rows)

    def flat(self, padded: Tensor) -> Tensor:
        return padded[self.group_of, self._place]
