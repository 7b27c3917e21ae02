"""What is found out about a prompt before it is edited: which tokens to offer, and which of its own do least."""

from typing import NamedTuple

import torch

from evoker.engine import ApproximateRead, Prediction, Splice, Steps
from evoker.engine.requests import joined, spans
from evoker.model import Ids
from evoker.search.evoke.climber import Climber
from evoker.search.evoke.edits import DELETE, Edit
from evoker.search.evoke.plan import Plan
from evoker.search.evoke.ranking import Offers, Positions, offers_at, slopes_of
from evoker.search.state import Search

Gains = dict[Edit, float]  # what each edit seems to add to the objective

_OFFERS = 32  # tokens for each position
_SPAN = 8  # positions that share a pool of tokens
_ENDING = 2  # last positions, each of which wants tokens of its own
_BROKEN_NLL = 3.0  # about what a token's NLL rises by when the one before it is deleted


class Survey(NamedTuple):
    """Of one prompt. Each field has an entry for each position, but `deletions` has none for the last."""

    offers: Offers
    deletions: Gains
    nll: list[float]  # of its own tokens; zero if the plan needs no predictions
    predictions: list[Prediction]  # and one after its last token; empty if the plan needs none


def survey(search: Search, climbers: list[Climber], plan: Plan) -> Steps[list[Survey]]:
    prompts = [climber.at.prompt for climber in climbers]
    slopes = yield from slopes_of(search, prompts)
    predictions: list[list[Prediction]] = [[] for _ in prompts]
    nll = [[0.0] * len(prompt) for prompt in prompts]
    head_inputs = []
    if plan.needs_predictions:
        predictions = yield from search.fluency.predictions(prompts)
        nll = list(map(search.fluency.known_nlls, prompts))
        head_inputs = [torch.stack([one.hidden for one in own[:-1]]) for own in predictions]
    elif plan.prior:
        head_inputs = yield from search.fluency.head_inputs(prompts)

    groups = joined(_groups(len(prompt)) for prompt in prompts)
    positions = Positions(slopes, joined(prompts), _closeness(search, climbers), groups, head_inputs)
    offers = yield from offers_at(search, positions, _OFFERS, plan.prior)
    deletions = yield from estimated_gains(search, prompts, list(map(_deletions, nll)))
    by_prompt = [Offers(offers.tokens[span], offers.logits[span]) for span in spans(prompts)]
    return list(map(Survey, by_prompt, deletions, nll, predictions))


def estimated_gains(search: Search, prompts: list[Ids], edits: list[list[Edit]]) -> Steps[list[Gains]]:
    """Of each prompt's edits, by an approximate read."""
    objective = search.objective
    offset = len(search.template.head)
    splices = [
        Splice(whole, offset + position, token, kind)
        for whole, own in zip(map(search.template.whole, prompts), edits, strict=True)
        for kind, position, token, _ in own
    ]
    if not splices:
        return [{} for _ in prompts]
    hidden = yield from ApproximateRead(splices, objective.sites, search.prefix_cache)
    estimates = objective(hidden).cpu().numpy()
    gains = (estimates[span] - search.values[prompt] for prompt, span in zip(prompts, spans(edits), strict=True))
    return [dict(zip(own, gain.tolist(), strict=True)) for own, gain in zip(edits, gains, strict=True)]


def _closeness(search: Search, climbers: list[Climber]) -> list[float]:
    """Drawn afresh for each position, so that a climber is offered both near and far tokens."""
    limits = joined([climber.closeness] * len(climber.at.prompt) for climber in climbers)
    return (search.rng.random(len(limits)) * limits).tolist()


def _groups(size: int) -> list[int]:
    """The sizes of the runs of positions that share a pool of tokens."""
    ending = min(size, _ENDING)
    context = size - ending
    return [min(_SPAN, context - first) for first in range(0, context, _SPAN)] + [1] * ending


def _deletions(nll: list[float]) -> list[Edit]:
    """Of every token but the last. Only the first can go without breaking the text."""
    size = len(nll)
    mean = sum(nll) / size
    return [Edit(DELETE, i, cost=(mean - own + _BROKEN_NLL * (i > 0)) / size) for i, own in enumerate(nll[:-1])]
