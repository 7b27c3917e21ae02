"""Running a method for many objectives, to the end, a time limit or Ctrl-C."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field

from evoker import progress
from evoker.engine import Engine, Job, Steps, hardware, schedule
from evoker.errors import EvokerError
from evoker.latents import Objective
from evoker.model import Site
from evoker.search.constraints import Frame
from evoker.search.measure import Prompt, measure
from evoker.search.method import Method
from evoker.search.state import NO_PROMPT, Point, Search, Step
from evoker.settings import Settings


class Options(Settings):
    seed: int = Field(default=0, ge=0)
    """The random seed."""
    prompts: int = Field(default=4, ge=1)
    """The most prompts to return for a latent."""
    seconds: float | None = Field(default=None, gt=0)
    """Stop a latent's search after this long, and keep its best so far."""
    trajectory: bool = False
    """Keep the prompts held at each step."""


@dataclass(frozen=True)
class Found:
    objective: Objective
    prompts: list[Prompt]
    candidates: int
    seconds: float
    interrupted: bool
    curve: list[Point]
    trajectory: list[Step]


class Driver:
    """Searches for objectives of one model, side by side."""

    def __init__(self, engine: Engine, method: Method, frame: Frame, options: Options) -> None:
        self.engine, self.method, self.frame, self.options = engine, method, frame, options
        self._running: dict[Job, Search] = {}
        self._shared: dict[tuple[Site, ...], Any] = {}
        self._ended = self._total = 0

    def search(self, objectives: Sequence[Objective]) -> Iterator[Found]:
        """Yield each result as its search ends."""
        self._ended, self._total = 0, len(objectives)
        for job in schedule(self.engine, map(self._start, objectives), hardware.concurrency(self.engine.model)):
            yield self._finish(job, interrupted=False)
            del self._running[job]
            self._ended += 1
            self._report()

    def unfinished(self) -> list[Found]:
        """The best so far of the searches that an interruption cut short."""
        return [self._finish(job, interrupted=True) for job, search in self._running.items() if search.kept]

    def _start(self, objective: Objective) -> Job:
        if objective.sites not in self._shared:
            self._shared[objective.sites] = self.method.prepare(self.engine, objective)
        search = Search(objective, self.frame, self.engine, self.options.seed, self._shared[objective.sites])
        job: Job = Job(self._within_budget(search, lambda: job.seconds))
        self._running[job] = search
        return job

    def _within_budget(self, search: Search, seconds: Callable[[], float]) -> Steps[None]:
        steps, reply, done = self.method.run(search), None, 0.0
        while True:
            search.seconds = seconds()
            try:
                request = steps.send(reply)
            except StopIteration:
                return
            search.spent = search.seconds / (self.options.seconds or math.inf)
            if search.done != done:
                done = search.done
                self._report()
            if search.kept and search.spent >= 1:
                return
            reply = yield request

    def _report(self) -> None:
        progress.report(
            "Searching", self._ended + sum(max(s.done, min(s.spent, 1)) for s in self._running.values()), self._total
        )

    @torch.no_grad()
    def _finish(self, job: Job, interrupted: bool) -> Found:
        search = self._running[job]
        finalists = self.method.finalists(search, self.options.prompts)
        if not finalists:
            raise EvokerError(NO_PROMPT)
        prompts = sorted((measure(search.objective, self.frame, p) for p in finalists), key=lambda p: -p.objective)
        trajectory = search.trajectory if self.options.trajectory else []
        return Found(search.objective, prompts, search.candidates, job.seconds, interrupted, search.curve(), trajectory)
