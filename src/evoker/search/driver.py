"""Running a method for many objectives, to the end, a time limit or Ctrl-C."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch

from evoker import progress
from evoker.engine import Engine, Job, Steps, hardware, schedule
from evoker.engine.continuations import with_estimates
from evoker.engine.seeds import Seeds
from evoker.errors import EvokerError
from evoker.latents import Objective
from evoker.latents.phrases import phrases_among
from evoker.model import FINAL, Ids, Site
from evoker.options import Searching
from evoker.results.prompts import Point, Prompt, Step
from evoker.search.card.natural import Natural
from evoker.search.measure import measure_all
from evoker.search.method import Method
from evoker.search.state import NO_PROMPT, Search
from evoker.search.template import PromptTemplate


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

    def __init__(
        self,
        engine: Engine,
        method: Method,
        template: PromptTemplate,
        options: Searching,
    ) -> None:
        self.engine = engine
        self.method = method
        self.template = template
        self.options = options
        self._running: dict[Job, Search] = {}
        self._shared: dict[tuple[Site, ...], Any] = {}
        self._ended = 0
        self._total = 0

    def search(self, objectives: Sequence[Objective]) -> Iterator[Found]:
        """Yield each result as its search ends."""
        self._ended = 0
        self._total = len(objectives)
        jobs = map(self._start, objectives)
        width = hardware.concurrency(self.engine.model) * self.method.crowd
        for ended in schedule(self.engine, jobs, width):
            for job, found in zip(ended, self._finish(ended, interrupted=False), strict=True):
                yield found
                del self._running[job]
                self._ended += 1
            self._report()

    def unfinished(self) -> list[Found]:
        """The best so far of the searches that an interruption cut short."""
        begun = [job for job, search in self._running.items() if search.kept]
        return self._finish(begun, interrupted=True) if begun else []

    def _start(self, objective: Objective) -> Job:
        if objective.sites not in self._shared:
            self._shared[objective.sites] = self._prepare(objective)
        shared = self._shared[objective.sites]
        search = Search(objective, self.template, self.engine, self.options.seed, shared)
        job: Job = Job(self._within_time_limit(search, lambda: job.seconds))
        self._running[job] = search
        return job

    def _prepare(self, objective: Objective) -> object:
        """Seed text has no tensor for a phrase. It is read at the head's input instead, which gives an estimate."""
        phrases = phrases_among(objective.sites)
        if not phrases:
            return self.method.prepare(self.engine, objective)
        if isinstance(self.method, Natural):
            raise EvokerError("Natural fluency works on latents alone. With a log-probability, the most is high.")
        longest = len(self.template.whole(())) + self.template.length + max(len(phrase.ids) for phrase in phrases)
        self.engine.model.check_fits(longest, "The prompt with the phrase")
        at_head = copy(objective)
        at_head.sites = tuple(FINAL if site in phrases else site for site in objective.sites)
        shared = self.method.prepare(self.engine, at_head)
        return with_estimates(self.engine, shared, objective.sites) if isinstance(shared, Seeds) else shared

    def _within_time_limit(self, search: Search, seconds: Callable[[], float]) -> Steps[None]:
        """Pass the method's requests on, until its time is up and it has something to show."""
        steps = self.method.run(search)
        reply = None
        reported = 0.0
        while True:
            search.seconds = seconds()
            try:
                request = steps.send(reply)
            except StopIteration:
                return
            search.spent = search.seconds / (self.options.seconds or math.inf)
            if search.done != reported:
                reported = search.done
                self._report()
            if search.kept and search.spent >= 1:
                return
            reply = yield request

    def _report(self) -> None:
        shares = (max(search.done, min(search.spent, 1)) for search in self._running.values())
        progress.report("Searching", self._ended + sum(shares), self._total)

    def _finish(self, jobs: list[Job], interrupted: bool) -> list[Found]:
        asked = [(search.objective, self._finalists(search)) for search in map(self._running.__getitem__, jobs)]
        measured = measure_all(self.engine, self.template, asked, self.method.is_hurried)
        return [self._found(job, prompts, interrupted) for job, prompts in zip(jobs, measured, strict=True)]

    @torch.no_grad()
    def _finalists(self, search: Search) -> list[Ids]:
        finalists = self.method.finalists(search, self.options.prompts)
        if not finalists:
            raise EvokerError(NO_PROMPT)
        return finalists

    def _found(self, job: Job, measured: list[Prompt], interrupted: bool) -> Found:
        search = self._running[job]
        measured.sort(key=lambda prompt: -prompt.objective)
        return Found(
            objective=search.objective,
            prompts=self.method.reported(measured),
            candidates=search.candidates,
            seconds=job.seconds,
            interrupted=interrupted,
            curve=search.curve(),
            trajectory=search.trajectory if self.options.trajectory else [],
        )
