"""The figures of a card's texts. Activations come from a plain forward pass of what is printed."""

from collections.abc import Mapping

import torch
from torch import Tensor

from evoker.engine.matmul import routed_linears
from evoker.latents import Dictionary, Latent
from evoker.model import Ids
from evoker.results.cards import CardText
from evoker.search.template import PromptTemplate

_ROWS = 5  # texts in a plain pass, which are padded to the longest


def measured(
    latent: Latent, template: PromptTemplate, cross_entropies: Mapping[Ids, float | None], from_dataset: bool = False
) -> list[CardText]:
    """The legal prompts that are its keys, strongest first. Each text is tokenised again, as `score` would."""
    source = latent.dictionary
    prompts = sorted(cross_entropies, key=len)
    texts = [template.fixed.text(prompt) for prompt in prompts]
    splits = [source.split_start(text) for text in texts]
    states = _plain_passes(source, [start + ids for start, ids in splits])
    first_free = len(template.head) - len(template.start)
    found = []
    for prompt, text, (start, ids), hidden in zip(prompts, texts, splits, states, strict=True):
        values = (latent.activation(hidden[len(start) :]) + 0.0).tolist()  # adding 0 turns -0.0 into 0.0
        free = first_free, first_free + len(prompt)
        pieces = source.model.tokens.pieces(ids)
        found.append(CardText(text, list(ids), values[-1], pieces, values, cross_entropies[prompt], free, from_dataset))
    return strongest_first(found)


def strongest_first(texts: list[CardText]) -> list[CardText]:
    return sorted(texts, key=lambda text: -text.activation)


def _plain_passes(source: Dictionary, texts: list[Ids]) -> list[Tensor]:
    """In 16 bits a text's values depend a little on its batch, so there each has a pass of its own, as in `score`."""
    model = source.model
    if model.network.dtype not in (torch.float32, torch.float64):
        return [model.read(text, [source.site])[0] for text in texts]
    batches = (texts[i : i + _ROWS] for i in range(0, len(texts), _ROWS))
    with routed_linears(model.network.blocks):
        return [hidden for batch in batches for hidden in model.read_each(batch, source.site)]
