"""One step of `evoke`: survey, propose, screen, score, move."""

from dataclasses import dataclass, field
from itertools import chain, islice

from evoker.engine import Steps
from evoker.engine.requests import joined, spans
from evoker.model import Ids
from evoker.search.evoke.children import Breeder, Family
from evoker.search.evoke.climber import Climber, Stop, as_stops
from evoker.search.evoke.edits import signature
from evoker.search.evoke.plan import Plan
from evoker.search.evoke.proposer import Proposer
from evoker.search.evoke.survey import Gains, Survey, estimated_gains, survey
from evoker.search.state import Search

_FINALISTS = 3  # children whose cross-entropy is worked out
_DEEPEST_DIP = 0.1  # the share of its best value that a climber may give up


@dataclass
class Climb:
    """How climbers take a step.

    Each moves to its fittest child even if that is a little worse, and never to a prompt that one has been at. Single
    edits soon stop helping, and a few that cost little open the way to more.
    """

    search: Search
    plan: Plan
    weight: float = 0.0  # on cross-entropy, in the objective's units
    _visited: set[Ids] = field(default_factory=set)

    def fitness(self, stop: Stop) -> float:
        return self.search.values[stop.prompt] - self.weight * stop.cross_entropy

    def step(self, climbers: list[Climber]) -> Steps[None]:
        search = self.search
        prompts = [climber.at.prompt for climber in climbers]
        self._visited.update(prompts)
        surveys = yield from survey(search, climbers, self.plan)
        proposer = Proposer(search, self.plan.model_share)
        edits = [proposer.edits(*surveyed, self.plan.glances) for surveyed in zip(climbers, surveys, strict=True)]
        gains = yield from estimated_gains(search, prompts, edits)
        families = list(map(self._family, climbers, surveys, gains))
        needs_fluency = self.plan.prior > 0 or self.weight > 0
        yield from search.score(chain.from_iterable(families), keep_residuals=needs_fluency)

        finalists = list(map(self._finalists, families))
        stops = yield from as_stops(search, joined(finalists), bool(self.weight))
        for climber, own in zip(climbers, spans(finalists), strict=True):
            self._move(climber, stops[own])

    def _family(self, climber: Climber, survey: Survey, gains: Gains) -> Family:
        prompt = climber.at.prompt
        breeder = Breeder(self.search, prompt, gains, survey.deletions, self.weight)
        for kind, position, token, _ in breeder.helpful:  # one that is left out may come again
            climber.tried.discard(signature(prompt, kind, position, token))
        return breeder.family(self.plan.checks_at(climber.steps))

    def _finalists(self, family: Family) -> list[Ids]:
        """The new, legal children that seem fittest. Under a light penalty, the first nearly always is."""
        promise = {
            child: self.search.values[child] - self.weight * sum(edit.cost for edit in edits)
            for child, edits in family.items()
            if child not in self._visited
        }
        ranked = sorted(promise, key=promise.__getitem__, reverse=True)
        count = _FINALISTS if self.plan.is_heavily_penalised else 1
        return list(islice(filter(self.search.template.legal, ranked), count))

    def _move(self, climber: Climber, finalists: list[Stop]) -> None:
        record = self.fitness(climber.best)
        lowest = record - _DEEPEST_DIP * abs(self.search.values[climber.best.prompt])
        near_enough = [stop for stop in finalists if self.fitness(stop) >= lowest]
        climber.at = max(near_enough, key=self.fitness, default=climber.best)
        self._visited.add(climber.at.prompt)
        climber.steps += 1
        climber.stalls += 1
        if self.fitness(climber.at) > record:
            climber.best = climber.at
            climber.stalls = 0
