"""Requests for a site's tensor at the end of prompts."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from evoker.engine.batches import Batch, Ints, Splice, spliced_batches
from evoker.engine.passes import Engine
from evoker.engine.requests import Request, joined, spans
from evoker.model import Ids, Site


class Trace(NamedTuple):
    """A prompt's residual stream entering block `layer`, kept so that fluency need not start again."""

    layer: int
    residual: Tensor  # [nodes, width], shared by a whole batch
    nodes: Ints


class Reading(NamedTuple):
    hidden: list[Tensor]  # for each site, [prompts, width] at the last token
    traces: list[Trace | None]


@dataclass
class Read(Request):
    """The sites' tensors at each prompt's last token."""

    prompts: list[Ids]
    sites: tuple[Site, ...]
    trace: bool = False

    @property
    def key(self) -> Hashable:
        return self.sites, self.trace

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[Reading]:
        prompts = joined(r.prompts for r in requests)
        hidden, traces = _read(engine, engine.batches(prompts), requests[0].sites, requests[0].trace)
        return [Reading([x[span] for x in hidden], traces[span]) for span in spans(r.prompts for r in requests)]


@dataclass
class Glance(Request):
    """An estimate of `Read` for edited prompts at two tokens each: it leaves out effects through those between."""

    splices: list[Splice]
    sites: tuple[Site, ...]

    @property
    def key(self) -> Hashable:
        return self.sites

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[Tensor]]:
        splices = joined(r.splices for r in requests)
        batches = (
            spliced_batches(splices, engine.budget) if engine.shares else engine.batches([s.prompt for s in splices])
        )
        hidden, _ = _read(engine, batches, requests[0].sites, trace=False)
        return [[x[span] for x in hidden] for span in spans(r.splices for r in requests)]


def _read(engine: Engine, batches: Iterable[Batch], sites: tuple[Site, ...], trace: bool) -> Reading:
    layer = engine.last_layer(sites)
    kept = [Site("resid_pre", layer)] if trace and engine.shares else []
    parts, members = [], []
    traces: list[Trace | None] = []
    for batch in batches:
        hidden = engine.read(batch, [*sites, *kept], at_last=sites)
        last = engine.tensor(batch.last)
        parts.append([x[last] for x in hidden[: len(sites)]])
        members.append(batch.members)
        traces += [Trace(layer, hidden[-1], nodes) for nodes in batch.nodes] if kept else [None] * len(last)
    order = np.concatenate(members).argsort()
    hidden = [torch.cat(site)[engine.tensor(order)] for site in zip(*parts, strict=True)]
    return Reading(hidden, [traces[i] for i in order])
