"""A source as its files describe it, before it meets a model."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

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
