"""Requests for a site's tensor at the end of prompts, or for a latent all along them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine.batches import Batch, Ints
from evoker.engine.continuations import Readout
from evoker.engine.engine import Engine
from evoker.engine.prefix_cache import Entries, PrefixCache, pooled, without_cached
from evoker.engine.requests import Request, by_request, joined, spans
from evoker.engine.splices import Splice, spliced_batches
from evoker.latents import Latent
from evoker.model import Ids, Site


class CachedResidual(NamedTuple):
    """A prompt's residual stream entering block `layer`, kept so that a pass for its fluency can start there."""

    layer: int
    residual: Tensor  # [nodes, width], shared by a whole batch
    nodes: Ints  # the prompt's own


class SiteValues(NamedTuple):
    hidden: list[Tensor]  # for each site, [prompts, width] at the last token
    residuals: list[CachedResidual | None]  # for each prompt

    def of(self, prompts: slice) -> "SiteValues":
        return SiteValues([x[prompts] for x in self.hidden], self.residuals[prompts])


@dataclass
class Read(Request[SiteValues]):
    """The sites' tensors at each prompt's last token."""

    prompts: list[Ids]
    sites: tuple[Site, ...]
    keep_residuals: bool = False
    prefix_cache: PrefixCache | None = None

    @property
    def key(self) -> Hashable:
        return self.sites, self.keep_residuals

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[SiteValues]:
        readout = Readout(engine, requests[0].sites)
        batches = engine.batches(readout.rows(joined(r.prompts for r in requests)))
        entries = pooled(r.prefix_cache for r in requests)
        values = _read(engine, batches, readout, entries, requests[0].keep_residuals)
        return [values.of(span) for span in spans(r.prompts for r in requests)]


@dataclass
class ApproximateRead(Request[list[Tensor]]):
    """An estimate of `Read`'s tensors for edited prompts, at two tokens each. See `splices`."""

    splices: list[Splice]
    sites: tuple[Site, ...]
    prefix_cache: PrefixCache | None = None

    @property
    def key(self) -> Hashable:
        return self.sites

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[Tensor]]:
        splices = joined(r.splices for r in requests)
        readout = Readout(engine, requests[0].sites)
        batches: Iterator[Batch]
        if engine.shares:
            budget = max(1, 2 * engine.budget.tokens // (1 + len(readout.endings)))  # an ending is a further token
            batches = map(readout.lengthened, spliced_batches(splices, budget))
        else:
            batches = engine.rows(readout.rows([splice.prompt for splice in splices]))
        entries = pooled(r.prefix_cache for r in requests)
        values = _read(engine, batches, readout, entries, keep_residuals=False)
        return [values.of(span).hidden for span in spans(r.splices for r in requests)]


class TokenValues(NamedTuple):
    pre_activations: NDArray[np.float32]
    activations: NDArray[np.float32]


@dataclass
class ReadTokens(Request[list[TokenValues]]):
    """One latent at every token of each prompt."""

    prompts: list[Ids]
    latent: Latent

    @property
    def key(self) -> Hashable:
        return self.latent

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[list[TokenValues]]:
        latent = requests[0].latent
        replies: dict[int, TokenValues] = {}
        for batch in engine.batches(joined(r.prompts for r in requests)):
            (hidden,) = engine.read(batch, [latent.dictionary.site])
            pre_activations = engine.model.check_finite(latent.pre_activation(hidden)).cpu().numpy()
            activations = latent.activation(hidden).cpu().numpy()
            for member, nodes, length in zip(batch.members, batch.nodes, batch.lengths, strict=True):
                replies[member] = TokenValues(pre_activations[nodes[:length]], activations[nodes[:length]])
        return by_request(replies, (r.prompts for r in requests))


def _read(
    engine: Engine, batches: Iterable[Batch], readout: Readout, entries: Entries, keep_residuals: bool
) -> SiteValues:
    """In the order of the caller's prompts."""
    sites = readout.sites
    layer = engine.last_layer(sites)
    kept_layer = layer if keep_residuals and engine.resumes_at(layer) else None
    members: list[Ints] = []
    parts: list[SiteValues] = []
    for batch in batches:
        members.append(batch.members)
        parts.append(_read_batch(engine, batch, sites, entries, kept_layer))
    order = np.concatenate(members).argsort()
    by_site = zip(*(part.hidden for part in parts), strict=True)
    residuals = joined(part.residuals for part in parts)
    hidden = readout.wanted([torch.cat(own)[engine.tensor(order)] for own in by_site])
    return SiteValues(hidden, [residuals[i] for i in order[:: len(readout.endings)]])


def _read_batch(
    engine: Engine, whole: Batch, sites: tuple[Site, ...], entries: Entries, kept_layer: int | None
) -> SiteValues:
    batch, cached = without_cached(whole, entries)
    wanted = sites if kept_layer is None else (*sites, Site("resid_pre", kept_layer))
    outputs = engine.read(batch, wanted, at_last=sites, cached=cached.keys_and_values if cached else None)
    last = engine.tensor(batch.last)
    hidden = [x[last] for x in outputs[: len(sites)]]
    if kept_layer is None:
        return SiteValues(hidden, [None] * len(last))
    residual = torch.cat([outputs[-1], cached.residual]) if cached else outputs[-1]
    return SiteValues(hidden, [CachedResidual(kept_layer, residual, nodes) for nodes in batch.nodes])
