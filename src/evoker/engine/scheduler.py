"""Many searches at once: their requests are merged into full passes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import torch

from evoker.engine.engine import Engine
from evoker.engine.requests import Request, Steps

T = TypeVar("T")


@dataclass(eq=False)
class Job:
    steps: Steps[Any]
    seconds: float = 0.0  # its share of the time so far
    request: Request[Any] | None = None  # None once it has ended
    result: Any = None

    def advance(self, reply: Any) -> None:
        began = time.perf_counter()
        try:
            self.request = self.steps.send(reply)
        except StopIteration as stop:
            self.request, self.result = None, stop.value
        self.seconds += time.perf_counter() - began


def schedule(engine: Engine, jobs: Iterable[Job], width: int) -> Iterator[list[Job]]:
    """Run `width` jobs at a time. Those that end together are yielded together."""
    waiting = iter(jobs)
    active: list[Job] = []
    while True:
        fresh = list(islice(waiting, width - len(active)))
        active += fresh
        if not active:
            return
        with torch.no_grad():
            for job in fresh:
                job.advance(None)
            _serve_commonest(engine, [job for job in active if job.request])
        if ended := [job for job in active if not job.request]:
            yield ended
        active = [job for job in active if job.request]


def complete(engine: Engine, steps: Steps[T] | Request[T]) -> T:
    """Run one computation by itself."""
    (job,) = next(schedule(engine, [Job(steps.__iter__())], 1))
    return job.result


def _serve_commonest(engine: Engine, jobs: list[Job]) -> None:
    """Rarer requests wait for company, which keeps passes full when searches fall out of step."""
    groups: dict[object, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[type(job.request), job.request and job.request.key].append(job)
    group = max(groups.values(), key=len, default=[])
    if requests := [job.request for job in group if job.request]:
        began = time.perf_counter()
        replies = engine.retry_on_oom(lambda: type(requests[0]).serve(engine, requests))
        share = (time.perf_counter() - began) / len(group)
        for job, reply in zip(group, replies, strict=True):
            job.seconds += share
            job.advance(reply)
