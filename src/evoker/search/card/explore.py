"""Filling a pool with a latent's range: which endings to graft, and which silent texts to set beside them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from evoker.engine import Rank, Steps
from evoker.engine.grafts import Graft
from evoker.engine.requests import ban
from evoker.model import Ids
from evoker.search.card.candidate import Candidate
from evoker.search.card.firing import Firing
from evoker.search.card.learner import ridge
from evoker.search.card.pool import Pool

_PEAKS = 96  # of the seed text, which cost no pass
_SIZES = 1, 2, 3  # of the endings that are cut from a strong text
_STRONG_TEXTS = 6
_SNIPPETS = 24, 4  # of the search's best windows, those that are taken
_PIECES = 4, 3, 12  # the best triggers, those of them that are completed, and the beginnings for each
_BEGINNINGS = 48  # of which most would be tokenised in another way
_POINTING = 48  # tokens whose embeddings point the latent's way
_SUBSTITUTES = 16, 6  # contexts, and the likeliest tokens that are tried after each
_NEIGHBOURS = 16, 12  # tokens that fired, and the nearest that are tried for each
_NEW_TOKENS = 64  # in one round of those
_PREDICTED = 48  # further tokens in a round
_REPEATED = 32, 3  # tokens that fired, and the ordinary contexts in which each is tried again
_LOOKALIKES = 96, 3  # texts that fired, and the silent ones that are taken for each


def first_grafts(pool: Pool, prompts: list[Ids]) -> Steps[None]:
    """The seed text's peaks, the tokens and endings of a search's `prompts`, and tokens that point the latent's way."""
    yield from pool.add_seed_text(pool.peaks(_PEAKS))
    peaks = pool.ranked()
    snippets = _snippets(pool)
    yield from pool.add_texts(snippets)
    strong = peaks[:_STRONG_TEXTS] + [pool.candidates[snippet] for snippet in snippets]
    endings = [pool.ending_of(text, size) for text, size in product(strong, _SIZES)]
    endings += [prompt[-size:] for prompt, size in product(prompts, _SIZES)]
    tokens = yield from _pointing_its_way(pool, peaks[:2])
    tokens += [peak.prompt[-1] for peak in peaks[: _PEAKS // 3]]
    tokens += [token for prompt in prompts for token in prompt]
    lean = pool.leaning(0.5)
    yield from pool.add_grafts(pool.hosts(endings, 3, lean) + pool.hosts(_singly(tokens), 1, lean))


def try_similar(pool: Pool, above: float) -> Steps[None]:
    """Other tokens in the best contexts, and tokens like the best of those whose value is `above` this."""
    similar = yield from _untried_neighbours(pool, above)
    similar += yield from _untried_by_regression(pool, above)
    yield from pool.add_grafts(_substitutes(pool) + pool.hosts(_singly(similar), 1, pool.leaning(0.3), noise=0.3))


def complete_words(pool: Pool) -> Steps[None]:
    """A trigger from the middle of a word is tried after the beginnings that it has in the vocabulary's own words."""
    tokens = pool.search.template.tokens
    looked_at, completed, each = _PIECES
    best = _fired_tokens(pool, pool.usual)[:looked_at]
    pieces = [token for token, text in zip(best, tokens.spell(best), strict=True) if text.isalpha()][:completed]
    endings = [ending for piece in pieces for ending in islice(_words_ending_in(pool, piece), each)]
    yield from pool.add_grafts(pool.hosts(endings, 1, pool.leaning(0.3)))


def widen(pool: Pool, firing: Firing) -> Steps[None]:
    """Spread out from the tokens that fired, and try them again in ordinary contexts."""
    for _ in range(2):
        yield from try_similar(pool, firing.on)
    yield from complete_words(pool)
    tokens, contexts = _REPEATED
    yield from pool.add_grafts(pool.hosts(_singly(_fired_tokens(pool, firing.on)[:tokens]), contexts, 0.0, noise=1.0))


def add_lookalikes(pool: Pool, firing: Firing) -> Steps[None]:
    """The silent places of the seed text that the model finds most like the texts that fired."""
    bank = pool.bank
    most, each = _LOOKALIKES
    fired = [one for one in pool.ranked() if one.value > firing.on]
    fired = fired[:: 1 + len(fired) // most]
    silent = np.flatnonzero(bank.is_usable & (pool.seed_values < firing.off))
    if not fired or not len(silent):
        return
    states = bank.unit_states(torch.stack([one.hidden for one in fired]))
    likeness = bank.likeness(states) + bank.token_likeness(np.array([one.prompt[-1] for one in fired]))
    nearest = likeness.cpu()[:, silent].topk(min(each, len(silent))).indices
    yield from pool.add_seed_text(silent[nearest.T.flatten().numpy()].tolist())


def _singly(tokens: Iterable[int]) -> list[Ids]:
    return [(token,) for token in tokens]


def _fired_tokens(pool: Pool, above: float) -> list[int]:
    return list(dict.fromkeys(one.prompt[-1] for one in pool.ranked() if one.value > above))


def _snippets(pool: Pool) -> list[Ids]:
    """The strongest of the search's own starting texts that the bank lacks, one for each last token."""
    search = pool.search
    looked_at, taken = _SNIPPETS
    values = search.objective.function(search.shared.pre_activations(search.objective))
    windows = search.shared.windows(values, min(looked_at, len(values)), search.template.length)
    known = {one.prompt[-1] for one in pool.ranked()[:_STRONG_TEXTS]}
    by_token: dict[int, Ids] = {}
    for window in windows:
        is_new = len(window) > 1 and window not in pool.candidates and window[-1] not in known
        if is_new and search.template.mask[list(window)].all() and search.template.legal(window):
            by_token.setdefault(window[-1], window)
    return list(by_token.values())[:taken]


def _words_ending_in(pool: Pool, piece: int) -> Iterator[Ids]:
    """`arr` is in ` Warranty`, ` carry` and ` Warrior`, so `W`, `c` and their spaced forms are put before it."""
    template = pool.search.template
    tokens = template.tokens
    text = tokens.vocabulary[piece]
    skipped = len(tokens.encode("\n"))  # after a newline, no tokeniser adds a space of its own
    words = (word for word in tokens.vocabulary if word[:1] == " " and text in word[2:])
    beginnings = Counter(word[1 : word.index(text, 2)] for word in words)
    for (beginning, _), space in product(beginnings.most_common(_BEGINNINGS), ("", " ")):
        ids = tokens.encode("\n" + space + beginning + text)[skipped:]
        if 1 < len(ids) <= max(_SIZES) and ids[-1] == piece and template.mask[list(ids)].all():
            yield ids


def _substitutes(pool: Pool) -> list[Graft]:
    """What the model itself would write in the best texts' last place, and just after the seed text's peaks."""
    bank, template = pool.bank, pool.search.template
    contexts, each = _SUBSTITUTES
    before_best = [one.trigger_place for one in pool.ranked() if one.trigger_place is not None]
    places = before_best[:contexts] + pool.peaks(contexts // 2)
    places = [
        place for place in dict.fromkeys(places) if place < bank.hosts and 0 < bank.length[place] < template.length
    ]
    if not places:
        return []
    logits = bank.engine.head.logits(bank.contexts.final[places])
    likeliest = ban(logits, template.banned).topk(min(each, len(template.choices))).indices.tolist()
    return [Graft(place, (token,)) for place, tokens in zip(places, likeliest, strict=True) for token in tokens]


def _untried_neighbours(pool: Pool, above: float) -> Steps[list[int]]:
    count, each = _NEIGHBOURS
    fired = _fired_tokens(pool, above)[:count]
    if not fired:
        return []
    similar = yield from _tokens_along(pool, pool.bank.unit_embeddings(np.array(fired)), each)
    tried = {one.prompt[-1] for one in pool.candidates.values()}
    return [token for token in similar if token not in tried][:_NEW_TOKENS]


def _untried_by_regression(pool: Pool, above: float) -> Steps[list[int]]:
    """Along the direction in which embeddings best predict their tokens' highest values so far."""
    highest = {one.prompt[-1]: max(one.value, above) for one in sorted(pool.ranked(), key=lambda one: one.value)}
    if len(highest) < 2:
        return []
    values = torch.tensor(list(highest.values()))
    direction = ridge(pool.bank.unit_embeddings(np.array(list(highest))), (values - above).sqrt())
    tokens = yield from _tokens_along(pool, direction[None], 4 * _PREDICTED)
    return [token for token in tokens if token not in highest][:_PREDICTED]


def _pointing_its_way(pool: Pool, texts: list[Candidate]) -> Steps[list[int]]:
    """By the gradient at these texts' last tokens, and by the latent's encoder if that is as wide as an embedding."""
    if not texts:
        return []
    gradients = yield from pool.search.gradients([text.prompt for text in texts])
    by_gradient = F.normalize(torch.stack([gradient[-1].float() for gradient in gradients]), dim=1).sum(0)
    directions = [by_gradient]
    latent = pool.search.objective.latents[0]
    weight = latent.dictionary.encoder.weight
    if weight is not None and weight.shape[1] == len(by_gradient):
        directions.append(weight[latent.index].to(by_gradient))
    return (yield from _tokens_along(pool, torch.stack(directions), _POINTING // len(directions)))


def _tokens_along(pool: Pool, directions: Tensor, each: int) -> Steps[list[int]]:
    """The token that points most nearly along each direction, then the second for each, and so on."""
    template = pool.search.template
    ranking = yield from Rank(directions, template.banned, min(each, len(template.choices)), unit=True)
    return list(dict.fromkeys(ranking.tokens.T.flatten().tolist()))
