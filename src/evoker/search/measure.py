"""The reported figures of prompts, from plain forward passes of their printed texts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from evoker.engine import Engine
from evoker.engine.batches import Batch
from evoker.engine.matmul import routed_linears
from evoker.engine.requests import joined, spans
from evoker.latents import Objective
from evoker.latents.phrases import Continuation, phrases_among
from evoker.model import Ids, Model, Site
from evoker.model.precision import is_16_bit
from evoker.results.prompts import NextToken, Prompt
from evoker.search.template import PromptTemplate

_NEXT_TOKENS = 3
_PASSES_A_BUDGET = 12  # small passes have little padding, and their logits need no fresh memory


class _Text(NamedTuple):
    """A prompt as it is printed, and tokenised again as `score` would."""

    text: str
    start: Ids
    ids: Ids
    size: int  # of its free tokens


class _Reading(NamedTuple):
    hidden: dict[Site, Tensor]  # [tokens, width]
    log_probs: list[float]  # of each token but the first
    next_tokens: list[NextToken]


def measure(engine: Engine, objective: Objective, template: PromptTemplate, prompt: Ids) -> Prompt:
    return measure_all(engine, template, [(objective, [prompt])])[0][0]


@torch.no_grad()
def measure_all(
    engine: Engine, template: PromptTemplate, asked: Sequence[tuple[Objective, list[Ids]]], hurried: bool = False
) -> list[list[Prompt]]:
    """Each objective's prompts. The `engine` only lays out the batches.

    In 16 bits a text's values depend a little on its batch. So there each has a pass of its own, as in `score`,
    unless the search is `hurried`.
    """
    texts = [[_printed(objective, template, prompt) for prompt in prompts] for objective, prompts in asked]
    rows = [[text.start + text.ids for text in own] for own in texts]
    sites = dict.fromkeys(joined(objective.sites for objective, _ in asked))
    phrases = phrases_among(sites)
    wanted = joined(rows) + [row + phrase.ids for row in joined(rows) for phrase in phrases]
    in_model = [site for site in sites if site not in phrases]
    alone = is_16_bit(engine.model.network.dtype) and not hurried
    readings = engine.retry_on_oom(lambda: dict(_plain_passes(engine, list(dict.fromkeys(wanted)), in_model, alone)))
    for row in joined(rows):
        readings[row].hidden.update({phrase: _phrase_tensor(engine, readings, row, phrase) for phrase in phrases})
    return [
        list(_figures(objective, template, own_texts, [readings[row] for row in own_rows]))
        for (objective, _), own_texts, own_rows in zip(asked, texts, rows, strict=True)
    ]


def _printed(objective: Objective, template: PromptTemplate, prompt: Ids) -> _Text:
    text = template.fixed.text(prompt)
    return _Text(text, *objective.dictionary.split_start(text), size=len(prompt))


def _plain_passes(engine: Engine, rows: list[Ids], sites: list[Site], alone: bool) -> Iterator[tuple[Ids, _Reading]]:
    model = engine.model
    tokens = min(engine.budget.logit_rows, 1 + engine.budget.tokens // _PASSES_A_BUDGET)
    with routed_linears(model.network.module):
        for batch in engine.rows(rows, 1 if alone else tokens):
            yield from zip((rows[i] for i in batch.members), _read(model, batch, sites), strict=True)


def _read(model: Model, batch: Batch, sites: list[Site]) -> Iterator[_Reading]:
    hidden, log_probs = model.forward(batch.ids, sites)
    following = torch.from_numpy(np.roll(batch.ids, -1)).to(log_probs.device)
    of_following = log_probs.gather(1, following.view(-1, 1))[:, 0].tolist()
    top = log_probs[batch.last].topk(_NEXT_TOKENS)
    likeliest = zip(top.indices.tolist(), top.values.exp().tolist(), strict=True)
    for first, last, (ids, chances) in zip(batch.nodes[:, 0].tolist(), batch.last.tolist(), likeliest, strict=True):
        yield _Reading(
            hidden={site: x[first : last + 1] for site, x in zip(sites, hidden, strict=True)},
            log_probs=of_following[first:last],
            next_tokens=list(map(NextToken, ids, model.tokens.spell(ids), chances)),
        )


def _phrase_tensor(engine: Engine, readings: dict[Ids, _Reading], row: Ids, phrase: Continuation) -> Tensor:
    """It is zero before the last token."""
    log_probs = readings[row + phrase.ids].log_probs[-len(phrase.ids) :]
    return F.pad(engine.tensor([log_probs]), (0, 0, len(row) - 1, 0))


def _figures(
    objective: Objective, template: PromptTemplate, texts: list[_Text], readings: list[_Reading]
) -> Iterator[Prompt]:
    """The objective reads all the texts' tokens at once."""
    hidden = [torch.cat([reading.hidden[site] for reading in readings]) for site in objective.sites]
    activations = objective.activations(hidden)  # [tokens, latents]
    objectives = objective(hidden)
    if len(objective.latents) == 1:
        values = activations[:, 0]
        pre_activations = objective.pre_activations(hidden)[:, 0]
    else:
        values = objective.reported(activations)
        pre_activations = objectives
    by_token = torch.column_stack([values, pre_activations, objectives, activations]).tolist()

    head = len(template.head)
    for text, reading, span in zip(texts, readings, spans(text.start + text.ids for text in texts), strict=True):
        *earlier, (value, pre_activation, objective_value, *last_activations) = by_token[span]
        earlier_values = [0.0 if phrases_among(objective.sites) else row[0] for row in earlier]
        first_free = head - len(text.start)
        yield Prompt(
            text=text.text,
            token_ids=list(text.ids),
            activation=value + 0.0,  # turns -0.0 into 0.0
            pre_activation=pre_activation,
            cross_entropy=-sum(reading.log_probs[head - 1 :][: text.size]) / text.size,
            objective=objective_value,
            activations=last_activations,
            tokens=template.tokens.pieces(text.ids),
            values=[*earlier_values, value][len(text.start) :],
            free=(first_free, first_free + text.size),
            next_tokens=reading.next_tokens,
        )
