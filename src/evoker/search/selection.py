"""Choosing prompts by activation minus a fluency penalty, with as little fluency work as possible."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evoker.engine import Steps
from evoker.model import Ids
from evoker.search.fluency import Certainty
from evoker.search.state import Search

_FIRST_ROUND = 48  # bounds tightened before there is a good cut-off; later rounds grow, to fill their passes


class Member(NamedTuple):
    prompt: Ids
    group: int = 0


@dataclass(frozen=True)
class Slots:
    """`count` places, at most `cap` to a group, won by value - baseline of the group - penalty."""

    count: int
    cap: int
    weight: float = 0.0
    threshold: float = 0.0
    baselines: Mapping[int, float] | None = None

    def score(self, value: float, group: int, cross_entropy: float) -> float:
        baseline = self.baselines[group] if self.baselines else 0.0
        return value - baseline - self.weight * max(0.0, cross_entropy - self.threshold)


def select(search: Search, pool: Sequence[Member], slots: Slots) -> Steps[list[Member]]:
    """The winners, best first: exactly those that knowing every cross-entropy would give.

    A penalty only lowers a score, so members are ranked by the best score that they could have.
    Only those that rank above the last sure winner need to be known better.
    """
    fluency = search.fluency
    bounds = {m.prompt: fluency.lower_bound(m.prompt) if slots.weight else (0.0, Certainty.EXACT) for m in pool}
    size = _FIRST_ROUND
    while True:
        ranked = sorted(pool, key=lambda m: -slots.score(search.values[m.prompt], m.group, bounds[m.prompt][0]))
        winners, doubtful = _fill(search, ranked, slots, {p for p, (_, c) in bounds.items() if c == Certainty.LOOSE})
        if doubtful:
            refined, size = doubtful[:size], 3 * size
            yield from fluency.tighten(refined)
        elif refined := [m.prompt for m in winners if bounds[m.prompt][1] < Certainty.EXACT]:
            yield from fluency.cross_entropies(refined)
        else:
            return winners
        bounds.update((prompt, fluency.lower_bound(prompt)) for prompt in refined)


def _fill(search: Search, ranked: list[Member], slots: Slots, loose: set[Ids]) -> tuple[list[Member], list[Ids]]:
    """Fill the slots in order, passing over members with loose bounds. Also returns those passed over."""
    winners: list[Member] = []
    doubtful: list[Ids] = []
    taken: Counter[int] = Counter()
    for member in ranked:
        if len(winners) == slots.count:
            break
        if taken[member.group] == slots.cap or not search.frame.legal(member.prompt):
            continue
        if member.prompt in loose:
            doubtful.append(member.prompt)
        else:
            winners.append(member)
            taken[member.group] += 1
    return winners, doubtful


def varied(prompts: Iterable[Ids], count: int, overlap: float = 0.5) -> list[Ids]:
    """The first `count` prompts that each share at most `overlap` of their tokens with any before."""
    chosen: list[Ids] = []
    for prompt in prompts:
        if len(chosen) == count:
            break
        own = set(prompt)
        if all(len(own & set(other)) <= overlap * min(len(own), len(set(other))) for other in chosen):
            chosen.append(prompt)
    return chosen
