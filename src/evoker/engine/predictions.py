"""Requests for what the model expects next, and for the negative log-likelihood (NLL) of what comes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine.batches import Batch, Ints
from evoker.engine.engine import Engine
from evoker.engine.reads import CachedResidual
from evoker.engine.requests import Request, ban, by_request, joined, slices, spans
from evoker.engine.skipping import Resume
from evoker.model import FINAL, Ids

Floats = NDArray[np.float32]


class Prediction(NamedTuple):
    """What the model expects after some text."""

    tokens: Ints  # the likeliest allowed tokens, best first
    log_probs: Floats
    hidden: Tensor  # the head's input
    log_total: float  # a logit minus this is a log-probability


class Predicted(NamedTuple):
    """What the model makes of one prompt, from position `since` on."""

    predictions: list[Prediction]  # after each position
    nll: Floats  # of each token that follows one


@dataclass
class Predict(Request[list[Predicted]]):
    prompts: list[Ids]
    since: list[int]  # for each prompt, the first position that is wanted
    residuals: list[CachedResidual] | None  # where the passes may start
    banned: Tensor  # token ids
    top: int

    @property
    def key(self) -> Hashable:
        return _start_layer(self.residuals), id(self.banned), self.top

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[Predicted]]:
        prompts = joined(r.prompts for r in requests)
        replies: dict[int, Predicted] = {}
        for done in _passes_to_head(engine, prompts, *_starts(requests)):
            replies.update(zip(done.batch.members, requests[0]._predicted(engine, done), strict=True))
        return by_request(replies, (r.prompts for r in requests))

    def _predicted(self, engine: Engine, done: "_Pass") -> Iterator[Predicted]:
        batch, final, wanted = done
        nodes, place = np.unique(batch.nodes[wanted], return_inverse=True)  # the head runs once for a shared node
        hidden = final[engine.tensor(nodes)]
        distinct = joined(self._predictions(engine, part) for part in hidden.split(engine.budget.logit_rows))
        predictions = [distinct[i] for i in place]
        following = engine.tensor(np.roll(batch.ids, -1, 1)[wanted])
        logits = engine.head.chosen_logits(hidden[engine.tensor(place)], following[:, None])[:, 0]
        nll = np.array([one.log_total for one in predictions], np.float32) - logits.cpu().numpy()
        for span in slices(wanted.sum(1)):
            yield Predicted(predictions[span], nll[span][:-1])  # nothing follows the last token

    def _predictions(self, engine: Engine, hidden: Tensor) -> Iterator[Prediction]:
        logits = engine.head.logits(hidden)
        log_probs = logits.log_softmax(-1)  # one pass over the logits, where `logsumexp` makes four
        top = ban(log_probs, self.banned).topk(self.top)
        log_total = engine.model.check_finite(logits.gather(1, top.indices[:, :1]) - top.values[:, :1])[:, 0]
        engine.head.note_common(top)
        return map(Prediction, top.indices.cpu().numpy(), top.values.cpu().numpy(), hidden, log_total.tolist())


@dataclass
class Bound(Request[list[float]]):
    """For each prompt, a close lower bound on the total NLL of its tokens after position `since`."""

    prompts: list[Ids]
    since: list[int]
    residuals: list[CachedResidual] | None

    @property
    def key(self) -> Hashable:
        return _start_layer(self.residuals)

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[float]]:
        prompts = joined(r.prompts for r in requests)
        last_tokens = np.array([prompt[-1] for prompt in prompts])
        totals = np.zeros(len(prompts))
        # A last token predicts nothing that is scored, so it is only a target.
        for batch, final, wanted in _passes_to_head(engine, [prompt[:-1] for prompt in prompts], *_starts(requests)):
            following = np.roll(batch.ids, -1, 1)
            following[np.arange(len(following)), batch.lengths - 1] = last_tokens[batch.members]
            hidden = final[engine.tensor(batch.nodes[wanted])]
            bounds = engine.head.nll_bound(hidden, engine.tensor(following[wanted])).cpu().numpy()
            row, _ = wanted.nonzero()
            totals[batch.members] = np.bincount(row, bounds, len(wanted))
        return [totals[span].tolist() for span in spans(r.prompts for r in requests)]


@dataclass
class ReadHeadInputs(Request[list[Tensor]]):
    """For each prompt, the head's input from position `since` on: enough to compare a few tokens, with no softmax.

    Prompts with and without a residual are one request, which keeps searches in step with each other.
    """

    prompts: list[Ids]
    since: int
    residuals: list[CachedResidual | None]

    @property
    def key(self) -> Hashable:
        return self.since

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[Tensor]]:
        prompts = joined(r.prompts for r in requests)
        residuals = joined(r.residuals for r in requests)
        by_start: dict[int | None, list[int]] = defaultdict(list)
        for i, residual in enumerate(residuals):
            by_start[residual.layer if residual else None].append(i)
        replies: dict[int, Tensor] = {}
        for own in by_start.values():
            since = [requests[0].since] * len(own)
            cached = list(filter(None, (residuals[i] for i in own)))
            for batch, final, wanted in _passes_to_head(engine, [prompts[i] for i in own], since, cached):
                hidden = final[engine.tensor(batch.nodes[wanted])].split(wanted.sum(1).tolist())
                replies.update(zip((own[member] for member in batch.members), hidden, strict=True))
        return by_request(replies, (r.prompts for r in requests))


class _Pass(NamedTuple):
    batch: Batch
    final: Tensor  # [nodes, width], the head's input
    wanted: NDArray[np.bool_]  # [prompts, length]


def _starts(requests: Sequence[Predict | Bound]) -> tuple[list[int], list[CachedResidual]]:
    return joined(r.since for r in requests), joined(r.residuals or () for r in requests)


def _passes_to_head(
    engine: Engine, prompts: list[Ids], since: list[int], residuals: list[CachedResidual]
) -> Iterator[_Pass]:
    first = np.array(since)
    for batch in engine.batches(prompts):
        (final,) = engine.read(batch, [FINAL], _resume(batch, residuals) if residuals else None)
        column = np.arange(batch.ids.shape[1])
        yield _Pass(batch, final, (column >= first[batch.members, None]) & (column < batch.lengths[:, None]))


def _start_layer(residuals: list[CachedResidual] | None) -> int | None:
    return residuals[0].layer if residuals else None


def _resume(batch: Batch, residuals: list[CachedResidual]) -> Resume:
    """Each node's residual, taken from the prompt that owns it. A prompt's own nodes are its last ones."""
    owned = np.bincount(batch.owner, minlength=len(batch.members))
    sources = []
    for member, count, length in zip(batch.members, owned, batch.lengths, strict=True):
        cached = residuals[member]
        sources.append((cached.residual, cached.nodes[length - count : length]))
    pieces = []
    for _, neighbours in groupby(sources, lambda source: id(source[0])):  # one gather for those of one earlier pass
        tensors, nodes = zip(*neighbours, strict=True)
        pieces.append(tensors[0][np.concatenate(nodes)])
    return Resume(residuals[0].layer, torch.cat(pieces))
