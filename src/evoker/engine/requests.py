"""What a search can ask of the engine. Requests with equal `key` are served in the same passes."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine.batches import Batch, Ints, Splice, spliced_batches
from evoker.engine.passes import Engine, Resume
from evoker.latents import Objective
from evoker.model import FINAL, Ids, Site
from evoker.model.sites import EMBEDDING

T = TypeVar("T")
Floats = NDArray[np.float32]


class Request(ABC):
    @property
    @abstractmethod
    def key(self) -> Hashable: ...

    @classmethod
    @abstractmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> Sequence[Any]:
        """One reply for each request."""


Steps = Generator[Request, Any, T]  # a computation that pauses for the engine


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
        prompts = _joined(r.prompts for r in requests)
        hidden, traces = _read(engine, engine.batches(prompts), requests[0].sites, requests[0].trace)
        return [Reading([x[span] for x in hidden], traces[span]) for span in _spans(r.prompts for r in requests)]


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
        splices = _joined(r.splices for r in requests)
        batches = (
            spliced_batches(splices, engine.budget) if engine.shares else engine.batches([s.prompt for s in splices])
        )
        hidden, _ = _read(engine, batches, requests[0].sites, trace=False)
        return [[x[span] for x in hidden] for span in _spans(r.splices for r in requests)]


def _read(engine: Engine, batches: Iterable[Batch], sites: tuple[Site, ...], trace: bool) -> Reading:
    layer = engine.last_layer(sites)
    kept = [Site("resid_pre", layer)] if trace and engine.shares else []
    parts, members = [], []
    traces: list[Trace | None] = []
    for batch in batches:
        with engine.only_last_tokens(batch, sites):
            hidden = engine.run(batch, [*sites, *kept])
        last = engine.tensor(batch.last)
        parts.append([x[last] for x in hidden[: len(sites)]])
        members.append(batch.members)
        traces += [Trace(layer, hidden[-1], nodes) for nodes in batch.nodes] if kept else [None] * len(last)
    order = np.concatenate(members).argsort()
    hidden = [torch.cat(site)[engine.tensor(order)] for site in zip(*parts, strict=True)]
    return Reading(hidden, [traces[i] for i in order])


class Prediction(NamedTuple):
    """What the model expects after some text."""

    tokens: Ints  # the likeliest allowed tokens, best first
    log_probs: Floats
    hidden: Tensor  # the head's input
    log_total: float  # a logit minus this is a log-probability


@dataclass
class _Fluency(Request):
    """A pass to the output head, for the positions of each prompt from `since` on."""

    prompts: list[Ids]
    since: list[int]
    traces: list[Trace] | None

    @property
    def _layer(self) -> int | None:
        return self.traces[0].layer if self.traces else None

    @staticmethod
    def _final(engine: Engine, requests: Sequence["_Fluency"]) -> Generator[tuple[Batch, Tensor, Any], None, None]:
        """Each batch, its head inputs, and the [prompts, width] mask of wanted positions."""
        prompts, since = _joined(r.prompts for r in requests), np.array(_joined(r.since for r in requests))
        traces = _joined(r.traces or () for r in requests)
        for batch in engine.batches(prompts):
            resume = _resume(batch, traces) if traces else None
            position = np.arange(batch.ids.shape[1])
            wanted = (position >= since[batch.members, None]) & (position < batch.lengths[:, None])
            yield batch, engine.run(batch, [FINAL], resume)[0], wanted


@dataclass
class Predict(_Fluency):
    """For each prompt, the predictions after each wanted position and the surprise at the tokens that follow."""

    banned: Tensor  # token ids
    top: int

    @property
    def key(self) -> Hashable:
        return self._layer, id(self.banned), self.top

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[tuple[list[Prediction], Floats]]]:
        replies: dict[int, tuple[list[Prediction], Floats]] = {}
        for batch, final, wanted in cls._final(engine, requests):
            nodes, rows = np.unique(batch.nodes[wanted], return_inverse=True)
            hidden = final[engine.tensor(nodes)]
            parts = hidden.split(max(1, engine.budget // 8))
            predictions = _joined(requests[0]._predict(engine, part) for part in parts)
            following = engine.tensor(np.roll(batch.ids, -1, 1)[wanted])
            logits = engine.head.chosen_logits(hidden[engine.tensor(rows)], following[:, None])[:, 0].cpu().numpy()
            surprise = np.array([p.log_total for p in predictions], np.float32)[rows] - logits
            for member, span in zip(batch.members, _sized(wanted.sum(1)), strict=True):
                replies[member] = [predictions[row] for row in rows[span]], surprise[span][:-1]
        return [[replies[i] for i in range(s.start, s.stop)] for s in _spans(r.prompts for r in requests)]

    def _predict(self, engine: Engine, hidden: Tensor) -> list[Prediction]:
        logits = engine.head.logits(hidden)
        total = engine.model.check_finite(logits.logsumexp(-1))
        top = _ban(logits, self.banned).topk(self.top)
        top.values.sub_(total[:, None])
        engine.head.note_common(top)
        return list(map(Prediction, top.indices.cpu().numpy(), top.values.cpu().numpy(), hidden, total.tolist()))


@dataclass
class Bound(_Fluency):
    """For each prompt, a close lower bound on its total surprise at the tokens after `since`."""

    @property
    def key(self) -> Hashable:
        return self._layer

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[float]]:
        # A prompt's last token predicts nothing that is scored, so it is only a target.
        shorter = [cls([p[:-1] for p in r.prompts], r.since, r.traces) for r in requests]
        ends = np.array([p[-1] for r in requests for p in r.prompts])
        totals = np.zeros(len(ends))
        for batch, final, wanted in cls._final(engine, shorter):
            following = np.roll(batch.ids, -1, 1)
            following[np.arange(len(following)), batch.lengths - 1] = ends[batch.members]
            hidden = final[engine.tensor(batch.nodes[wanted])]
            bounds = engine.head.surprise_bound(hidden, engine.tensor(following[wanted])).cpu().numpy()
            totals[batch.members] = np.bincount(wanted.nonzero()[0], bounds, len(wanted))
        return [totals[span].tolist() for span in _spans(r.prompts for r in requests)]


@dataclass
class Gradient(Request):
    """For each prompt, the objective's gradient at the embedding output: [tokens after `fixed`, width]."""

    prompts: list[Ids]
    objective: Objective
    fixed: int

    @property
    def key(self) -> Hashable:
        return self.objective.sites, self.fixed

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[Tensor]]:
        prompts, fixed = _joined(r.prompts for r in requests), requests[0].fixed
        objectives = [r.objective for r in requests for _ in r.prompts]
        gradients: dict[int, Tensor] = {}
        cost = 1 + engine.last_layer(requests[0].objective.sites) // 2  # every layer's tensors are kept
        for batch in engine.batches(prompts, [fixed] * len(prompts), cost):
            gradient = _backward(engine, batch, [objectives[i] for i in batch.members])
            for member, nodes, length in zip(batch.members, batch.nodes, batch.lengths, strict=True):
                gradients[member] = gradient[nodes[fixed] : nodes[length - 1] + 1]
        return [[gradients[i] for i in range(s.start, s.stop)] for s in _spans(r.prompts for r in requests)]


@dataclass
class Rank(Request):
    """The `top` allowed tokens by gradient · embedding for each row, and their scores.

    With `unit`, embeddings are centred and of unit length, and scores are in standard deviations.
    """

    gradients: Tensor  # [rows, width]
    banned: Tensor  # token ids
    top: int
    unit: bool = False

    @property
    def key(self) -> Hashable:
        return id(self.banned), self.top, self.unit

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[tuple[Tensor, Tensor]]:
        rows = torch.cat([r.gradients for r in requests]).split(max(1, engine.budget // 8))
        tops = [requests[0]._top(engine, part) for part in rows]
        tokens, scores = torch.cat([t.indices for t in tops]), torch.cat([t.values for t in tops])
        return [(tokens[span], scores[span]) for span in _spans(r.gradients for r in requests)]

    def _top(self, engine: Engine, gradients: Tensor) -> torch.return_types.topk:
        table = engine.network.embedding.weight  # Gemma scales it by a constant, which changes no rank
        scores = (gradients.to(table) @ table.T).float()
        if self.unit:
            mean, scale = engine.unit_scales
            scores.sub_((gradients.float() @ mean)[:, None]).mul_(scale)
        spread = scores[:, ::16].std(-1, keepdim=True).clamp(min=1e-20) if self.unit else 1
        top = _ban(scores, self.banned).topk(self.top)
        top.values.div_(spread)
        return top


def _ban(scores: Tensor, banned: Tensor) -> Tensor:
    return scores.index_fill_(1, banned.to(scores.device), -torch.inf)


def _backward(engine: Engine, batch: Batch, objectives: list[Objective]) -> Tensor:
    sites = objectives[0].sites
    leaves: list[Tensor] = []

    def as_leaf(embedded: Tensor) -> Tensor:
        leaves.append(embedded.detach().requires_grad_())
        return leaves[0].clone()  # some models add to it in place

    with torch.enable_grad(), engine.network.tap(EMBEDDING).editing(as_leaf), engine.only_last_tokens(batch, sites):
        hidden = [x[engine.tensor(batch.last)] for x in engine.run(batch, sites)]
        rows = {objective: [i for i, o in enumerate(objectives) if o is objective] for objective in objectives}
        total = torch.cat([objective([x[own] for x in hidden]) for objective, own in rows.items()]).sum()
        return torch.autograd.grad(total, leaves[0])[0].flatten(0, 1)


def _resume(batch: Batch, traces: list[Trace]) -> Resume:
    """Each node's residual, taken from the first prompt that has it."""
    counts = np.bincount(batch.owner, minlength=len(batch.members))
    pieces = []
    for member, count, length in zip(batch.members, counts, batch.lengths, strict=True):
        trace = traces[member]
        pieces.append(trace.residual[trace.nodes[length - count : length]])
    return Resume(traces[0].layer, torch.cat(pieces))


def _joined(lists: Iterable[Iterable[T]]) -> list[T]:
    return list(chain.from_iterable(lists))


def _sized(sizes: Iterable[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _spans(groups: Iterable[Any]) -> list[slice]:
    return _sized(map(len, groups))
