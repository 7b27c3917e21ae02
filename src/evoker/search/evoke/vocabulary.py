"""Tokens as unit vectors: their embeddings, and what the model's first blocks make of them.

The first blocks turn an embedding into the word that later ones read, and they are far from
linear. So a gradient taken after them, against each token's own residual there, says more about a
swap than one at the embeddings.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from evoker import progress
from evoker.engine import Engine, Read, complete, runtime_of
from evoker.engine.matmul import linear
from evoker.engine.tensor_cache import cached_tensor
from evoker.latents.phrases import phrases_among
from evoker.model import FINAL, Ids, Site

EARLY_BLOCKS = 2
EARLY = Site("resid_pre", EARLY_BLOCKS)

_EARLY_BYTES = 2**28  # a larger vocabulary has residuals only for its lowest ids, the commonest
_CHUNK = 4096  # tokens read at a time
_EARLY_SHARE = 2 / 3  # of a token's score at most; the rest is from its embedding
_SAMPLE = 128  # tokens that stand in for the rest in a standard deviation


@dataclass(frozen=True, eq=False)
class TokenVectors:
    """A token's vector is (its row of `table` - `mean`) * its `scale`, which has unit length."""

    table: Tensor  # [tokens, width]
    mean: Tensor
    scale: Tensor

    def of(self, tokens: Tensor) -> Tensor:
        """Zero for a token beyond the table."""
        rows, scale = self._look_up(tokens)
        return (rows - self.mean) * scale[..., None]

    def products(self, directions: Tensor) -> Tensor:
        """[rows, width] -> [rows, tokens of the table], in its dtype"""
        products = linear(directions.to(self.table), self.table)
        return products.sub_((directions @ self.mean)[:, None].to(products)).mul_(self.scale.to(products))

    def products_among(self, directions: Tensor, pools: Tensor) -> Tensor:
        """[groups, rows, width], [groups, pool] -> [groups, rows, pool]"""
        rows, scale = self._look_up(pools)
        products = (directions.to(rows) @ rows.mT).float()
        return products.sub_((directions @ self.mean)[..., None]).mul_(scale[:, None])

    def _look_up(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        is_covered = tokens < len(self.table)
        covered = tokens * is_covered
        return F.embedding(covered, self.table), self.scale[covered] * is_covered


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Both kinds of vector side by side. A direction has columns for each, and a token's score is its product."""

    embeddings: TokenVectors
    early: TokenVectors | None
    early_share: float  # of a token's score

    @property
    def widths(self) -> list[int]:
        return [kind.table.shape[1] for kind in self._kinds]

    def directions(self, slopes: Tensor, current: list[int], closeness: list[float]) -> Tensor:
        """Along each row's gradient and, with the weight `closeness`, towards the token that is there."""
        mean = self.embeddings.mean
        own = self._vectors(torch.tensor(current, device=mean.device))
        along, towards = (self.standard(self._balanced(x)) for x in (slopes.to(mean), own))
        return self.standard(along + torch.tensor(closeness).to(mean)[:, None] * towards)

    def standard(self, directions: Tensor) -> Tensor:
        """Scaled so that the tokens' scores have a standard deviation of 1."""
        return directions / _spread(directions, self._sample)

    def scores(self, directions: Tensor) -> Tensor:
        """[rows, width] -> [rows, tokens]"""
        first, *early = self._parts(directions)
        scores = self.embeddings.products(first)
        if self.early:
            covered = len(self.early.table)
            scores[:, :covered] += self.early.products(*early)
            scores[:, covered:] /= self._embeddings_spread(first)
        return scores

    def scores_among(self, directions: Tensor, pools: Tensor) -> Tensor:
        """[groups, rows, width], [groups, pool] -> [groups, rows, pool]"""
        first, *early = self._parts(directions)
        scores = self.embeddings.products_among(first, pools)
        if self.early:
            is_covered = pools[:, None] < len(self.early.table)
            both = scores + self.early.products_among(early[0], pools)
            scores = both.where(is_covered, scores / self._embeddings_spread(first))
        return scores

    def _embeddings_spread(self, directions: Tensor) -> Tensor:
        """Dividing by it lets a token with no early residual compete on its embedding alone."""
        return _spread(directions, self._sample_parts[0])

    def _balanced(self, directions: Tensor) -> Tensor:
        """With each kind of vector at its share."""
        shares = 1 - self.early_share, self.early_share
        units = (F.normalize(part, dim=-1, eps=1e-30) for part in self._parts(directions))
        kinds = zip(units, self._sample_parts, shares, strict=False)
        return torch.cat([unit * share / _spread(unit, sample) for unit, sample, share in kinds], -1)

    def _parts(self, directions: Tensor) -> tuple[Tensor, ...]:
        return directions.split(self.widths, -1)

    def _vectors(self, tokens: Tensor) -> Tensor:
        return torch.cat([kind.of(tokens) for kind in self._kinds], -1).to(self.embeddings.mean)

    @property
    def _kinds(self) -> list[TokenVectors]:
        return [self.embeddings, self.early] if self.early else [self.embeddings]

    @cached_property
    def _sample(self) -> Tensor:
        table = self._kinds[-1].table
        tokens = torch.arange(0, len(table), max(1, len(table) // _SAMPLE), device=table.device)
        vectors = self._vectors(tokens)
        return ((vectors - vectors.mean(0)) / len(tokens) ** 0.5).to(table)

    @cached_property
    def _sample_parts(self) -> list[Tensor]:
        return [part.contiguous() for part in self._parts(self._sample)]


def _spread(directions: Tensor, sample: Tensor) -> Tensor:
    """The standard deviation of each direction's products with the tokens of a `Vocabulary._sample`."""
    return linear(directions.to(sample), sample).float().norm(dim=-1, keepdim=True).clamp(min=1e-6)


def vocabulary_for(engine: Engine, sites: tuple[Site, ...]) -> Vocabulary:
    def make() -> Vocabulary:
        embeddings = TokenVectors(engine.network.embedding.weight, *engine.unit_scales)
        early = _early_residuals(engine, sites)
        return Vocabulary(embeddings, early, _early_share(engine, sites) if early else 0.0)

    return runtime_of(engine.model).kept(("vocabulary", engine.dtype, sites), make)


def _early_share(engine: Engine, sites: tuple[Site, ...]) -> float:
    """A gradient at the early residuals misses what other tokens read before them.

    That matters more, the fewer blocks there are up to the site.
    """
    return min(_EARLY_SHARE, 1 - EARLY_BLOCKS / (_deepest_block(engine, sites) + 1))


def _deepest_block(engine: Engine, sites: tuple[Site, ...]) -> int:
    """The head's input, and so a phrase, comes after every block."""
    if FINAL in sites or phrases_among(sites):
        return len(engine.network.blocks) - 1
    return engine.last_layer(sites)


def _early_residuals(engine: Engine, sites: tuple[Site, ...]) -> TokenVectors | None:
    """None for sites in the first blocks, or if the model has no one residual."""
    if _deepest_block(engine, sites) < EARLY_BLOCKS or not engine.resumes_at(EARLY_BLOCKS):
        return None
    runtime = runtime_of(engine.model)

    def make() -> TokenVectors:
        table = _from_disk(engine, runtime.identity.for_cache()).to(engine.device, engine.dtype)
        mean = torch.zeros(table.shape[1], device=engine.device)
        return TokenVectors(table, mean, torch.ones(len(table), device=engine.device))

    return runtime.kept(("early residuals", engine.dtype), partial(engine.retry_on_oom, make))


def _from_disk(engine: Engine, model_key: Hashable | None) -> Tensor:
    fitting = _EARLY_BYTES // (engine.model.width * engine.dtype.itemsize)
    count = min(fitting, len(engine.model.tokens.ordinary))
    if model_key is None:
        return _read(engine, count)
    key = model_key, engine.dtype, engine.device.type, EARLY, count
    return cached_tensor("vocabulary", key, partial(_read, engine, count))


def _read(engine: Engine, count: int) -> Tensor:
    """Each token's residual straight after the start token, centred and of unit length."""
    start = engine.model.tokens.start
    parts = []
    for first in range(0, count, _CHUNK):
        progress.report("Reading the vocabulary, once for this model", first, count)
        prompts: list[Ids] = [(start, token) for token in range(first, min(count, first + _CHUNK))]
        values = complete(engine, Read(prompts, (EARLY,)))
        parts.append(values.hidden[0].cpu().nan_to_num(0, 0, 0))
    progress.report("Reading the vocabulary, once for this model", count, count)
    mean = sum(part.sum(0, dtype=torch.float32) for part in parts) / count
    return torch.cat([F.normalize(part - mean, dim=1).bfloat16() for part in parts])
