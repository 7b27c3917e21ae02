"""The prompts that the climbers start from."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from evoker.engine import Engine, Steps
from evoker.engine.requests import Request, joined, spans
from evoker.latents import Objective, weighted
from evoker.model import Ids
from evoker.search.evoke.plan import Plan
from evoker.search.evoke.ranking import Positions, offers_at, slopes_of
from evoker.search.evoke.snippets import SeedText
from evoker.search.evoke.vocabulary import vocabulary_for
from evoker.search.state import Search

_JOINED_TEXTS = 2  # the best texts, whose last token is replaced by each of
_JOINED_TOKENS = 6  # the best single tokens
_WINDOWS_A_LATENT = 4  # to splice, where the objective has several latents
_SPARES = 8  # further starts: for when every climber has stalled, and to have several to return
_ALIKE = 2  # starts that may end in the same token


def starting_prompts(search: Search, plan: Plan) -> Steps[list[Ids]]:
    """Scored prompts: the user's own, then seed text, single tokens and both joined. Each lot is best first."""
    given = yield from search.score(search.template.starts)

    windows = yield from _seed_windows(search, plan.windows)
    texts = search.best((yield from search.score(windows)), plan.windows)

    singles = yield from _promising_tokens(search, texts, plan)
    singles = yield from search.score(singles)

    pairs = product(texts[:_JOINED_TEXTS], search.best(singles, _JOINED_TOKENS))
    both = yield from search.score(text[:-1] + single for text, single in pairs)

    found = islice(_spread(search.ranked(texts + singles + both)), plan.climbers + _SPARES)
    return list(dict.fromkeys([*search.ranked(given), *found]))[: plan.climbers + _SPARES]


@dataclass
class ReadSeeds(Request[tuple[Tensor, Tensor]]):
    """An objective's pre-activations in the seed text, [tokens, latents], and which of those tokens are banned."""

    seeds: SeedText
    objective: Objective
    banned: Tensor  # token ids

    @property
    def key(self) -> Hashable:
        return id(self.seeds), id(self.banned)

    @classmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> list[tuple[Tensor, Tensor]]:
        seeds = requests[0].seeds
        latents = [r.objective.latents for r in requests]
        by_latent = seeds.pre_activations(weighted(joined(latents))).T.contiguous()
        is_banned = torch.isin(seeds.tokens.to(engine.device), requests[0].banned)
        return [(by_latent[span].T, is_banned) for span in spans(latents)]


def _seed_windows(search: Search, count: int) -> Steps[list[Ids]]:
    """The pieces of seed text at whose end the objective is highest, without banned tokens."""
    seeds: SeedText = search.shared
    template = search.template
    pre_activations, is_banned = yield from ReadSeeds(seeds, search.objective, template.banned)
    values = search.objective.function(pre_activations).masked_fill(is_banned, -torch.inf)
    windows = seeds.windows(values, count, template.length)
    if len(search.objective.latents) > 1:
        windows += _spliced_windows(search, pre_activations, 2 * count)
    return [tuple(token for token in window if template.mask[token]) for window in windows]


def _spliced_windows(search: Search, pre_activations: Tensor, count: int) -> list[Ids]:
    """Text seldom fires several latents at once, so end one latent's text with another's."""
    length = search.template.length
    own: list[Ids] = []
    for values in pre_activations.T:
        own += search.shared.windows(values, _WINDOWS_A_LATENT, length)
    spliced = []
    for front, back in search.rng.integers(len(own), size=(count, 2)).tolist():
        ending = own[back][-search.rng.integers(1, 4) :]
        spliced.append((own[front] + ending)[-length:])
    return spliced


def _promising_tokens(search: Search, texts: list[Ids], plan: Plan) -> Steps[list[Ids]]:
    """Seed text lacks rare triggers, but their vectors often point the latent's way."""
    any_token = int(search.template.choices[0])
    widths = vocabulary_for(search.engine, search.objective.sites).widths
    directions = [x.repeat(1, len(widths)) for x in _site_gradients(search) if set(widths) == {len(x)}]
    if plan.sloped or not directions:
        slopes = yield from slopes_of(search, texts[: max(1, plan.sloped)] or [(any_token,)])
        at_last_tokens = torch.stack([own[-1] for own in slopes]).float()
        directions.append(F.normalize(at_last_tokens).sum(0, keepdim=True))
    rows = len(directions)
    positions = Positions(directions, [any_token] * rows, closeness=[0.0] * rows, groups=[1] * rows, head_inputs=[])
    offers = yield from offers_at(search, positions, plan.singles)
    return [(token,) for token in offers.tokens.ravel().tolist()]


@torch.enable_grad()
def _site_gradients(search: Search) -> list[Tensor]:
    """The objective's gradient at each of its sites: for one latent, its encoder's direction."""
    hidden = [x[:1].float().clone().requires_grad_() for x in search.shared.blocks[0]]
    gradients = torch.autograd.grad(search.objective(hidden).sum(), hidden, materialize_grads=True)
    return [gradient[0] for gradient in gradients]


def _spread(prompts: Iterable[Ids]) -> Iterator[Ids]:
    """Drop prompts that repeat a better one's context, or an ending that is common already."""
    endings: Counter[int] = Counter()
    contexts: set[Ids] = set()
    for prompt in prompts:
        context, ending = prompt[:-1], prompt[-1]
        repeats_context = bool(context) and context in contexts
        if endings[ending] < _ALIKE and not repeats_context:
            yield prompt
            endings[ending] += 1
            contexts.add(context)
