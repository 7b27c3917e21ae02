"""One prompt being improved, step by step."""

from dataclasses import dataclass, field
from typing import NamedTuple

from evoker.engine import Steps
from evoker.model import Ids
from evoker.search.state import Search

_FIRST_CLOSENESS = 0.15
_CLOSENESS_A_STEP = 0.04
_LAST_CLOSENESS = 0.7


class Stop(NamedTuple):
    """A prompt on a climber's way."""

    prompt: Ids
    cross_entropy: float = 0.0  # known only under a fluency penalty


@dataclass(eq=False)
class Climber:
    at: Stop
    best: Stop  # the fittest so far
    stalls: int = 0  # steps since it was there
    steps: int = 0
    tried: set[int] = field(default_factory=set)  # edits, by their signatures

    @property
    def closeness(self) -> float:
        """The most weight on a token's likeness to the one that it would replace.

        In a good prompt every token does some work, which only a similar one keeps doing.
        """
        return min(_LAST_CLOSENESS, _FIRST_CLOSENESS + _CLOSENESS_A_STEP * self.steps)


def as_stops(search: Search, prompts: list[Ids], penalised: bool) -> Steps[list[Stop]]:
    """Cross-entropy costs a pass, so only a penalty asks for it."""
    if not penalised:
        return list(map(Stop, prompts))
    cross_entropies = yield from search.fluency.cross_entropies(prompts)
    return list(map(Stop, prompts, cross_entropies))


def as_climbers(search: Search, prompts: list[Ids], penalised: bool) -> Steps[list[Climber]]:
    stops = yield from as_stops(search, prompts, penalised)
    return [Climber(at=stop, best=stop) for stop in stops]
