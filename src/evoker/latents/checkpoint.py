"""A source as its files describe it, before it meets a model."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from evoker.errors import EvokerError
from evoker.latents.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Checkpoint:
    encoder: Encoder
    decoder: Tensor
    model: str | None = None
    site: str | None = None
    output_site: str | None = None  # where it differs from `site`, as in a transcoder
    prepend_bos: bool = True
    examples: Path | None = None
    neuronpedia: str | None = None
    less_value_bias: bool = False  # it reads attention's z as TransformerLens's `fold_value_biases` leaves it


def unsupported(what: str) -> EvokerError:
    """A plausible wrong number is worse than none."""
    return EvokerError(f"Evoker cannot reproduce this SAE's activations: it does not support {what}.")
