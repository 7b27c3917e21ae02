"""One search for one objective: what every method works with."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evoker.engine import Engine, Gradient, PrefixCache, Read, Steps, hardware
from evoker.errors import EvokerError
from evoker.latents import Objective
from evoker.model import Ids, Site
from evoker.results.prompts import Point, Step
from evoker.search.fluency import Fluency
from evoker.search.template import PromptTemplate

MEMORY = 2**15  # prompts; more than most searches score
NO_PROMPT = "No prompt meets the constraints: every candidate is banned or merges with fixed text."


class RecentValues(dict[Ids, float]):
    """Prompts' values, of which only those in recent use are held, so that memory stays flat.

    The dictionary itself holds what was written or read since the last `age`. What it held before
    that can still be read, until the next. Asking with `in` does not count as use.
    """

    def __init__(self) -> None:
        super().__init__()
        self._older: dict[Ids, float] = {}

    def __contains__(self, prompt: object) -> bool:
        return super().__contains__(prompt) or prompt in self._older

    def __missing__(self, prompt: Ids) -> float:
        self[prompt] = self._older[prompt]
        return self[prompt]

    def refresh(self, prompts: Iterable[Ids]) -> None:
        """Count these prompts as used."""
        for prompt in self._older.keys() & prompts:
            self.setdefault(prompt, self._older[prompt])

    def age(self, kept: Iterable[Ids]) -> None:
        """Forget what has not been used since the last call, unless it is among `kept`."""
        self.refresh(kept)
        self._older = dict(self)
        self.clear()


class Search:
    """Its random stream depends on the seed and the latents alone, never on other searches."""

    def __init__(
        self,
        objective: Objective,
        template: PromptTemplate,
        engine: Engine,
        seed: int,
        shared: Any = None,
    ) -> None:
        self.objective = objective
        self.template = template
        self.engine = engine
        self.shared = shared  # what the method's `prepare` returned
        self.rng = np.random.default_rng([seed, *(latent.index for latent in objective.latents)])
        self.fluency = Fluency(template)
        self.values = RecentValues()
        self.prefix_cache = PrefixCache()
        self._checks_late = hardware.outruns_tokeniser(engine.model)
        self.candidates = 0  # prompts scored so far
        self.kept: dict[Ids, None] = {}  # every prompt that the method has held, oldest first
        self.trajectory: list[Step] = []
        self.done = 0.0  # the share of the method's steps
        self.seconds = 0.0  # its share of the time so far
        self.spent = 0.0  # the share of the time limit, if there is one

    @property
    def frame(self) -> PromptTemplate:
        """The template, as users' own methods know it from the manual."""
        return self.template

    def score(self, prompts: Iterable[Ids], keep_residuals: bool = False) -> Steps[list[Ids]]:
        """Put each prompt's objective in `values`, and return the distinct prompts that have one.

        With `keep_residuals`, their fluency can afterwards resume from the latent's layer.
        """
        distinct = list(filter(self.is_worth_scoring, dict.fromkeys(prompts)))
        self.values.refresh(distinct)
        new = [prompt for prompt in distinct if prompt not in self.values]
        if new:
            yield from self._score_new(new, keep_residuals)
        return distinct

    def is_worth_scoring(self, prompt: Ids) -> bool:
        """Illegal prompts are dropped before a pass or, if passes are cheap, once they could win."""
        return self._checks_late or self.template.legal(prompt)

    def gradients(self, prompts: list[Ids], also_at: Site | None = None) -> Steps[list[Tensor]]:
        """For each prompt, the objective's gradient at its free tokens' embeddings."""
        self.prefix_cache.forget_oldest()
        wholes = [self.template.whole(prompt) for prompt in prompts]
        fixed = len(self.template.head)
        gradients = yield from Gradient(wholes, self.objective, fixed, self.prefix_cache, also_at)
        pairs = zip(gradients, prompts, strict=True)
        return [gradient[: len(prompt)] for gradient, prompt in pairs]

    def ranked(self, prompts: Iterable[Ids]) -> Iterator[Ids]:
        """The legal ones of some scored prompts, highest value first."""
        by_value = sorted(dict.fromkeys(prompts), key=self.values.__getitem__, reverse=True)
        return filter(self.template.legal, by_value)

    def best(self, prompts: Iterable[Ids], count: int) -> list[Ids]:
        """The `count` highest-scoring legal prompts."""
        return list(islice(self.ranked(prompts), count))

    def record(self, prompts: list[Ids], done: float) -> None:
        """End a step. Results come from recorded prompts, so a search can stop after any step."""
        if not prompts and not self.kept:
            raise EvokerError(NO_PROMPT)
        self.kept.update(dict.fromkeys(prompts))
        values = [self.values[prompt] for prompt in prompts]
        self.trajectory.append(Step(self.candidates, self.seconds, values, prompts))
        self.done = done
        if len(self.values) > MEMORY:
            self.values.age(self.kept)
            self.fluency.forget_all_but(self.kept)

    def curve(self) -> list[Point]:
        """The steps that raised the best value, and the last."""
        points: list[Point] = []
        best = -math.inf
        for step in self.trajectory:
            previous = best
            best = max([previous, *step.values])
            is_last = step is self.trajectory[-1]
            if math.isfinite(best) and (best > previous or is_last):
                points.append(Point(step.candidates, step.seconds, best))
        return points

    def _score_new(self, prompts: list[Ids], keep_residuals: bool) -> Steps[None]:
        wholes = [self.template.whole(prompt) for prompt in prompts]
        read = yield from Read(wholes, self.objective.sites, keep_residuals, self.prefix_cache)
        hidden = [self.engine.model.check_finite(x) for x in read.hidden]
        values = self.objective(hidden).nan_to_num(-torch.inf, neginf=-torch.inf)
        self.values.update(zip(prompts, values.tolist(), strict=True))
        self.candidates += len(prompts)
        self.fluency.keep_residuals(dict(zip(prompts, read.residuals, strict=True)))
