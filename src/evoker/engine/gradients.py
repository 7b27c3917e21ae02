"""Requests for an objective's gradient, and for the tokens that it favours."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from evoker.engine.attention import KeysAndValues
from evoker.engine.batches import WHOLE, Batch, split
from evoker.engine.continuations import Readout
from evoker.engine.engine import Engine
from evoker.engine.matmul import linear
from evoker.engine.prefix_cache import PrefixCache, States
from evoker.engine.requests import Request, ban, by_request, joined, spans
from evoker.latents import Objective
from evoker.model import Ids, Site
from evoker.model.sites import EMBEDDING


@dataclass
class Gradient(Request[list[Tensor]]):
    """For each prompt, the objective's gradient at the embedding output: [tokens after `fixed`, width]."""

    prompts: list[Ids]
    objective: Objective
    fixed: int
    prefix_cache: PrefixCache | None = None  # where to keep the prompts' keys and values
    also_at: Site | None = None  # the gradient there comes from the same pass, as further columns

    @property
    def key(self) -> Hashable:
        return self.objective.sites, self.fixed, self.also_at

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[Tensor]]:
        prompts = joined(r.prompts for r in requests)
        request_of = [r for r in requests for _ in r.prompts]
        fixed = requests[0].fixed
        readout = Readout(engine, requests[0].objective.sites)
        objectives = [r.objective for r in request_of]
        differentiate = _through_phrases if readout.phrases else _at_last_tokens
        cacheable = 2 * engine.budget.tokens  # nodes whose keys may stay
        gradients: dict[int, Tensor] = {}
        for batch, gradient, states in differentiate(engine, readout, prompts, objectives, fixed, requests[0].also_at):
            cacheable -= batch.size
            for member, ids, nodes in zip(batch.members, batch.ids, batch.nodes, strict=True):
                length = len(prompts[member])
                own = gradient[nodes[fixed] : nodes[length - 1] + 1]
                gradients[member] = gradients[member] + own if member in gradients else own
                cache = request_of[member].prefix_cache
                if cache and states and cacheable >= 0:
                    cache.keep(ids[:length], nodes[:length], states)
        return by_request(gradients, (r.prompts for r in requests))


class Ranking(NamedTuple):
    tokens: Tensor  # [rows, top], best first
    scores: Tensor


@dataclass
class Rank(Request[Ranking]):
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
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[Ranking]:
        gradients = torch.cat([r.gradients for r in requests])
        parts = [requests[0]._rank(engine, part) for part in gradients.split(engine.budget.logit_rows)]
        tokens = torch.cat([part.tokens for part in parts])
        scores = torch.cat([part.scores for part in parts])
        return [Ranking(tokens[span], scores[span]) for span in spans(r.gradients for r in requests)]

    def _rank(self, engine: Engine, gradients: Tensor) -> Ranking:
        table = engine.network.embedding.weight  # Gemma scales it by a constant, which changes no rank
        scores = linear(gradients.to(table), table).float()
        spread: Tensor | float = 1.0
        if self.unit:
            mean, scale = engine.unit_scales
            scores.sub_((gradients.float() @ mean)[:, None]).mul_(scale)
            spread = scores[:, ::16].std(-1, keepdim=True).clamp(min=1e-20)
        top = ban(scores, self.banned).topk(self.top)
        return Ranking(top.indices, top.values.div_(spread))


class _Forward(NamedTuple):
    batch: Batch
    watched: list[Tensor]  # where gradients are taken: the embedding output, and any other site
    outputs: list[Tensor]  # for each site, [nodes, width]
    states: States | None  # if the engine caches prefixes


class _Backward(NamedTuple):
    batch: Batch
    gradient: Tensor  # [nodes, width]
    states: States | None


@torch.enable_grad()
def _at_last_tokens(
    engine: Engine, readout: Readout, prompts: list[Ids], objectives: list[Objective], fixed: int, also_at: Site | None
) -> Iterator[_Backward]:
    # Free tokens share no node, so that each prompt's gradient is its own.
    for batch in engine.batches(prompts, [fixed] * len(prompts), _pass_tokens(engine, readout)):
        with engine.only_last_tokens(batch, readout.sites):
            done = _forward(engine, batch, readout.sites, also_at)
        hidden = [x[engine.tensor(batch.last)] for x in done.outputs]
        yield from _backward(_summed([objectives[i] for i in batch.members], hidden), [done])


@torch.enable_grad()
def _through_phrases(
    engine: Engine, readout: Readout, prompts: list[Ids], objectives: list[Objective], fixed: int, also_at: Site | None
) -> Iterator[_Backward]:
    """A prompt has a row for each phrase, and the sum of their gradients is its own."""
    endings = readout.longest_endings
    costs = np.array([sum(len(prompt + ending) for ending in endings) for prompt in prompts])
    for part in split(costs, _pass_tokens(engine, readout)):
        passes = []
        found: dict[tuple[int, Ids], list[Tensor]] = {}  # each site's tensor, by prompt and ending
        for ending in endings:
            rows = [prompt + ending for prompt in prompts[part]]
            for batch in engine.batches(rows, [fixed] * len(rows), WHOLE):
                done = _forward(engine, replace(batch, members=batch.members + part.start), readout.sites, also_at)
                found |= _along_ending(done, ending)
                passes.append(done)
        ordered = [found[i, ending] for i in range(part.start, part.stop) for ending in readout.endings]
        hidden = readout.wanted([torch.stack(own) for own in zip(*ordered, strict=True)])
        yield from _backward(_summed(objectives[part], hidden), passes)


def _along_ending(done: _Forward, ending: Ids) -> dict[tuple[int, Ids], list[Tensor]]:
    """Each site's tensor after each prompt, and after each token of the ending that follows it."""
    found = {}
    for member, nodes, length in zip(done.batch.members, done.batch.nodes, done.batch.lengths, strict=True):
        for size, node in enumerate(nodes[length - len(ending) - 1 : length].tolist()):
            found[member, ending[:size]] = [x[node] for x in done.outputs]
    return found


def _pass_tokens(engine: Engine, readout: Readout) -> int:
    cost = 1 + engine.last_layer(readout.sites) // 2  # every layer's tensors are kept
    return max(1, engine.budget.tokens // cost)


def _forward(engine: Engine, batch: Batch, sites: tuple[Site, ...], also_at: Site | None) -> _Forward:
    layer = engine.last_layer(sites)
    recorded: KeysAndValues | None = {} if engine.caches_prefixes else None
    wanted = sites if recorded is None else (*sites, Site("resid_pre", layer))
    watched: list[Tensor] = []

    def watch(x: Tensor) -> Tensor:
        watched.append(x if watched else x.detach().requires_grad_())
        return watched[-1].clone()  # some models add to it in place

    with ExitStack() as hooks:
        for site in filter(None, [EMBEDDING, also_at]):
            hooks.enter_context(engine.network.hook_point(site).hooked(watch))
        outputs = engine.run(batch, wanted, recorded=recorded)
    has_every_layer = recorded and len(recorded) >= layer + 1
    states = States(outputs[-1].detach(), recorded) if recorded and has_every_layer else None
    return _Forward(batch, watched, outputs[: len(sites)], states)


def _backward(total: Tensor, passes: list[_Forward]) -> Iterator[_Backward]:
    watched = [done.watched for done in passes]
    gradients = torch.autograd.grad(total, joined(watched), materialize_grads=True)
    for done, span in zip(passes, spans(watched), strict=True):
        columns = [gradient.flatten(0, -2).to(gradients[0]) for gradient in gradients[span]]
        yield _Backward(done.batch, torch.cat(columns, 1), done.states)


def _summed(objectives: list[Objective], hidden: list[Tensor]) -> Tensor:
    """The sum of each row's own objective."""
    rows: dict[Objective, list[int]] = defaultdict(list)
    for row, objective in enumerate(objectives):
        rows[objective].append(row)
    return torch.cat([objective([x[own] for x in hidden]) for objective, own in rows.items()]).sum()
