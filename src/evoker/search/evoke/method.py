"""`evoke`: seeds from the model's own text, then a shrinking population of hill climbers."""

from typing import Any, Literal

from pydantic import Field

from evoker.engine import Engine, Steps
from evoker.latents import Objective
from evoker.model import Ids
from evoker.search.evoke.climber import Climber, Proposer
from evoker.search.evoke.plan import Plan, preset
from evoker.search.evoke.seeds import Seeds, load_seeds
from evoker.search.evoke.starts import starting_prompts
from evoker.search.evoke.step import Climb
from evoker.search.method import Method
from evoker.search.selection import varied
from evoker.search.state import Search

_SPARES = 8  # starts beyond the climbers, so that a short search still has several prompts to return


class Evoke(Method):
    """Seeds from the model's own text, then hill climbing that screens edits at two tokens each."""

    effort: Literal["quick", "normal", "thorough"] = "normal"
    """Sets the settings from seed_blocks to checks."""
    fluency: Literal["off", "normal", "high"] = "normal"
    """Sets prior, model_share and penalty. High also has a third more windows, climbers and steps."""
    seed_blocks: int | None = Field(default=None, ge=1, le=64)
    """Blocks of 6,144 tokens of seed text."""
    windows: int | None = Field(default=None, ge=1, le=1024)
    """Pieces of that text tried as starts."""
    climbers: int | None = Field(default=None, ge=1)
    """Prompts improved side by side at first."""
    survivors: int | None = Field(default=None, ge=1)
    """The same in the second half."""
    steps: int | None = Field(default=None, ge=0)
    """Steps."""
    patience: int | None = Field(default=None, ge=1)
    """Steps without a gain after which a climber gives its place to the next."""
    glances: int | None = Field(default=None, ge=0)
    """Edits screened for each climber in a step."""
    checks: int | None = Field(default=None, ge=0)
    """How many of those are then scored exactly."""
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

    def prepare(self, engine: Engine, objective: Objective) -> Seeds:
        return load_seeds(engine, objective, self.plan.seed_blocks)

    def run(self, search: Search) -> Steps[None]:
        plan = self.plan
        starts = (yield from starting_prompts(search, plan.windows))[: plan.climbers + _SPARES]
        search.record(starts, 0)
        entropies = (yield from search.fluency.cross_entropies(starts)) if plan.penalty else [0.0] * len(starts)
        climbers = list(map(Climber, starts, entropies))
        climb = Climb(search, plan, Proposer(search, plan.model_share, [prompt[-1] for prompt in starts]), climbers)
        for step in range(plan.steps):
            climb.weight = plan.penalty * abs(max(search.values[climber.prompt] for climber in climbers))
            width = plan.width(max(step / plan.steps, search.spent))  # a time limit hurries the narrowing
            working = [climber for climber in climbers if climber.stalls < plan.patience][:width]
            yield from climb.step(working)
            climbers.sort(key=climb.fitness, reverse=True)
            search.record([climber.prompt for climber in climbers], (step + 1) / plan.steps)

    def finalists(self, search: Search, count: int) -> list[Ids]:
        """The climbers as they stand, fittest first: an earlier prompt with a higher activation read worse."""
        return varied(search.trajectory[-1].token_ids, count)
