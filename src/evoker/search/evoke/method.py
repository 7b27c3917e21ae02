"""`evoke`: starts from seed text, then a shrinking population of hill climbers."""

from dataclasses import asdict
from typing import Any, ClassVar

from pydantic import Field

from evoker.engine import Engine, Steps
from evoker.engine.seeds import Seeds
from evoker.latents import Objective
from evoker.model import Ids
from evoker.options.groups import Effort, FluencyLevel
from evoker.search.evoke.climber import Climber, as_climbers
from evoker.search.evoke.plan import Plan, preset
from evoker.search.evoke.snippets import seed_text
from evoker.search.evoke.starts import starting_prompts
from evoker.search.evoke.step import Climb
from evoker.search.evoke.vocabulary import vocabulary_for
from evoker.search.method import Method
from evoker.search.selection import varied
from evoker.search.state import Search

_CLIMBERS_A_PLACE = 8  # those of a search of the usual weight


class Evoke(Method):
    """Starts from seed text, then hill climbing that screens edits at two tokens each."""

    version: ClassVar[int] = 3

    effort: Effort = "normal"
    """Sets the settings from seed_blocks to checks."""
    fluency: FluencyLevel = "normal"
    """Sets prior, model_share and penalty. High adds half to windows, climbers, steps and glances."""
    seed_blocks: int | None = Field(default=None, ge=1, le=64)
    """Blocks of 6,144 tokens that the model writes as seed text, beside the built-in snippets."""
    windows: int | None = Field(default=None, ge=1, le=1024)
    """Pieces of that text tried as starts."""
    climbers: int | None = Field(default=None, ge=1)
    """Prompts improved side by side at first."""
    survivors: int | None = Field(default=None, ge=1)
    """The same in the second half."""
    steps: int | None = Field(default=None, ge=0)
    """Steps."""
    polish: float | None = Field(default=None, ge=0, le=1)
    """The last share of the steps, for the better half of the survivors under a lighter penalty."""
    patience: int | None = Field(default=None, ge=1)
    """Steps without a new best after which a climber gives its place to the next."""
    glances: int | None = Field(default=None, ge=0)
    """Edits screened by an approximate read, for each climber in a step."""
    checks: int | None = Field(default=None, ge=0)
    """The most of those that are then scored exactly, beside a few merges of the best."""
    prior: float | None = Field(default=None, ge=0)
    """The weight of the model's log-probability in ranking tokens."""
    model_share: float | None = Field(default=None, ge=0, le=0.9)
    """The share of edits whose token is sampled from the model."""
    penalty: float | None = Field(default=None, ge=0)
    """The weight on cross-entropy, as a share of the best activation."""

    @property
    def plan(self) -> Plan:
        chosen: dict[str, Any] = self.model_dump(exclude_none=True, exclude={"effort", "fluency"})
        return Plan(**preset(self.effort, self.fluency) | chosen)

    @property
    def crowd(self) -> int:
        return max(1, _CLIMBERS_A_PLACE // self.plan.climbers)

    @property
    def is_hurried(self) -> bool:
        return self.effort == "instant"

    def defaults(self) -> dict[str, object]:
        planned = asdict(self.plan)
        return {name: planned.get(name, value) for name, value in super().defaults().items()}

    def prepare(self, engine: Engine, objective: Objective) -> Seeds:
        vocabulary_for(engine, objective.sites)  # now, so that no search's time pays for it
        lead = objective.dictionary.lead
        return seed_text(engine, lead, objective.sites, self.plan.seed_blocks)

    def run(self, search: Search) -> Steps[None]:
        plan = self.plan
        starts = yield from starting_prompts(search, plan)
        search.record(starts, 0)
        penalised = bool(plan.penalty)
        # A heavy penalty can reorder the starts, so then every one needs its cross-entropy.
        entrants = len(starts) if plan.is_heavily_penalised else plan.climbers
        climbers = yield from as_climbers(search, starts[:entrants], penalised)
        spares = starts[entrants:]
        climb = Climb(search, plan)
        for step in range(plan.steps):
            if step == plan.climbing:
                _start_polish(climbers)
            if not _working(plan, climbers, step, search.spent):
                climbers += yield from as_climbers(search, spares[:1], penalised)
                spares = spares[1:]
            best_value = max(search.values[climber.best.prompt] for climber in climbers)
            climb.weight = plan.penalty_at(step) * abs(best_value)
            yield from climb.step(_working(plan, climbers, step, search.spent) or climbers[:1])
            climbers.sort(key=lambda climber: climb.fitness(climber.best), reverse=True)
            held = [climber.best.prompt for climber in climbers]
            search.record(held + spares, (step + 1) / plan.steps)

    def finalists(self, search: Search, count: int) -> list[Ids]:
        """Each climber's fittest prompt, in that order. Any earlier, stronger prompt read worse."""
        return varied(search.trajectory[-1].token_ids, count)


def _working(plan: Plan, climbers: list[Climber], step: int, spent: float) -> list[Climber]:
    """The climbers that take this step. `spent`, the share of a time limit, narrows them sooner."""
    if step >= plan.climbing:
        return climbers[: max(1, plan.survivors // 2)]
    hopeful = [climber for climber in climbers if climber.stalls < plan.patience]
    return hopeful[: plan.width(max(step / plan.climbing, spent))]


def _start_polish(climbers: list[Climber]) -> None:
    """Back to their best. What failed on an earlier prompt, or under the full penalty, may work there."""
    for climber in climbers:
        climber.at = climber.best
        climber.tried.clear()
