"""Looking up dataset examples, and reading them again on this model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evoker.engine.batches import Ints
from evoker.engine.matmul import routed_linears
from evoker.latents import Dictionary
from evoker.model import Ids
from evoker.results.examples import Evidence, Example


class Examples:
    """Where a source's examples are looked up. This one has none."""

    def __init__(self, source: Dictionary) -> None:
        self.source = source

    def prefetch(self, indices: Iterable[int]) -> None:
        """Say which latents will be looked up, in about what order, so that a slow source can work ahead."""

    def close(self) -> None:
        """Stop working ahead. Look-ups still work."""

    def stored(self, index: int) -> Evidence | None:
        """As they were recorded, perhaps on another scale. It costs no pass of the model."""
        return None

    def rescored(self, index: int) -> Evidence | None:
        """On this model's own scale, so that a prompt can be compared with them."""
        return None

    def listed(self, index: int) -> Evidence | None:
        """On this model's scale within rounding, at the least cost."""
        return self.rescored(index)

    def spelled(self, examples: Iterable[Example]) -> list[Example]:
        return [replace(e, tokens=self.source.model.tokens.pieces(e.token_ids)) for e in examples]


def scored(source: Dictionary, ids: Ints) -> NDArray[np.bool_]:
    """Which tokens of whole contexts count. Models treat position 0 and special tokens unlike any other."""
    return source.model.tokens.ordinary[ids] & (np.arange(ids.shape[-1]) > 0)


def start_before(source: Dictionary, ids: Sequence[int]) -> Ids:
    """What the model reads before an example's ids: the start token, unless they open a chat whose template has none.

    It depends on the ids alone, so an example is replayed as it was found.
    """
    tokens = source.model.tokens
    if not tokens.tokenizer.chat_template:
        return source.start
    return tokens.split(tokens.decode(ids), source.prepend_bos)[0]


def replay(source: Dictionary, examples: Sequence[tuple[int, Example]]) -> list[Example]:
    """Each example with the activations that this model gives its latent. Cut ones stay as they are."""
    contexts = [(*start_before(source, e.token_ids), *e.token_ids) for _, e in examples if not e.start]
    with routed_linears(source.model.network.blocks):
        read = iter(zip(contexts, source.model.read_each(contexts, source.site) if contexts else (), strict=True))
    replayed = []
    for index, example in examples:
        if not example.start:
            context, hidden = next(read)
            values = np.where(scored(source, np.array(context)), source.encoder.activation(hidden, index).tolist(), 0.0)
            example = replace(example, values=values[-len(example.token_ids) :].tolist())
        replayed.append(example)
    return replayed
