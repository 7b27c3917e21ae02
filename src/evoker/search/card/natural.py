"""`evoke` at natural fluency: its climbers start from grafts, and are held to text that the model would write."""

import copy
from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

from evoker.engine import Engine, Steps, runtime_of
from evoker.engine.contexts import contexts_of
from evoker.latents import Objective
from evoker.model import Ids
from evoker.options.groups import FluencyLevel
from evoker.search.card.bank import LENGTH, Bank, blocks_for
from evoker.search.card.candidate import reads_well
from evoker.search.card.explore import complete_words, first_grafts, try_similar
from evoker.search.card.pool import Pool
from evoker.search.card.strengthen import strengthen
from evoker.search.evoke import Evoke
from evoker.search.evoke.plan import Plan
from evoker.search.fluency import Fluency
from evoker.search.state import Search
from evoker.search.template import PromptTemplate

_WEIGHTS: dict[str, Any] = {"prior": 1.0, "model_share": 0.4, "penalty": 0.11, "windows": 4, "glances": 48}
_SIZES: dict[str, dict[str, Any]] = {
    "instant": {"steps": 2},
    "quick": {"climbers": 2, "survivors": 1, "steps": 7},
    "normal": {"climbers": 4, "survivors": 2, "steps": 18},
}
_SCOUTED = 4  # prompts of a quick search, whose endings are grafted
_STARTS = 12
_ALIKE = 3  # starts that may end in the same token


class Natural(Evoke):
    """Grafts on the model's own text, then hill climbing under a strong fluency penalty."""

    fluency: FluencyLevel = "natural"

    @property
    def name(self) -> str:
        return "evoke"

    @property
    def default_length(self) -> int:
        return LENGTH

    @property
    def crowd(self) -> int:
        """Its pool of grafts is large, however few its climbers are."""
        return 1

    @property
    def plan(self) -> Plan:
        chosen: dict[str, Any] = self.model_dump(exclude_none=True, exclude={"fluency"})
        preset: dict[str, Any] = _WEIGHTS | _SIZES.get(self.effort, {}) | {"seed_blocks": blocks_for(self)}
        return Evoke(**preset | chosen).plan

    def prepare(self, engine: Engine, objective: Objective) -> Any:
        lead = objective.dictionary.lead
        text = runtime_of(engine.model).seeds(lead, objective.sites, self.plan.seed_blocks).text
        contexts_of(engine, lead, text)  # now, so that it is no search's time
        return super().prepare(engine, objective)

    def run(self, search: Search) -> Steps[None]:
        seed = int(search.rng.integers(2**31))
        scout = Search(search.objective, search.template, search.engine, seed, search.shared)
        search.template = _natural_template(search)
        search.fluency = Fluency(search.template)
        pool = Pool(search, Bank(search.engine, search.objective, search.template, self.plan.seed_blocks))
        yield from _record_seed_text(pool)
        prompts = yield from self._scout(scout)
        search.candidates += scout.candidates
        yield from first_grafts(pool, prompts)
        yield from try_similar(pool, above=pool.usual)
        yield from complete_words(pool)
        yield from strengthen(pool)
        search.template.starts = [*search.template.starts, *_starts(pool)]
        del pool, scout  # they are large, and many searches run side by side
        yield from super().run(search)

    def finalists(self, search: Search, count: int) -> list[Ids]:
        """The fittest is first. A stronger one reads worse, and would be reported above it."""
        found = super().finalists(search, 2 * count)
        return [prompt for prompt in found if search.values[prompt] <= search.values[found[0]]][:count]

    def _scout(self, scout: Search) -> Steps[list[Ids]]:
        """A search that need not read well finds rare triggers, which the seed text lacks."""
        quick = Evoke(effort="quick")
        quick = quick.but(steps=min(quick.plan.steps, 3 * self.plan.steps))
        yield from quick.run(scout)
        return quick.finalists(scout, _SCOUTED)


def _natural_template(search: Search) -> PromptTemplate:
    """The search's own copy, which is stricter."""
    given = search.template
    template = copy.copy(given)
    template.legal = partial(_is_given_or_reads_well, given)  # type: ignore[assignment]
    return template


def _is_given_or_reads_well(template: PromptTemplate, prompt: Ids) -> bool:
    return prompt in template.starts or reads_well(template, prompt)


def _record_seed_text(pool: Pool) -> Steps[None]:
    """So that a time limit or Ctrl-C has something to return."""
    search = pool.search
    peaks = yield from search.score(map(pool.bank.prompt, pool.peaks(_SCOUTED)))
    if best := search.best(peaks, _SCOUTED):
        search.record(best, 0)


def _starts(pool: Pool) -> list[Ids]:
    """The best texts, from different rows of the seed text and with a few different endings."""
    rows: set[Hashable] = set()
    endings: Counter[int] = Counter()
    starts: list[Ids] = []
    for text in pool.ranked():
        row = pool.row(text)
        if row not in rows and endings[text.prompt[-1]] < _ALIKE and pool.search.template.legal(text.prompt):
            rows.add(row)
            endings[text.prompt[-1]] += 1
            starts.append(text.prompt)
        if len(starts) == _STARTS:
            break
    return starts
