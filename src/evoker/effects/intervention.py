"""The paper's intervention: a latent's direction at some strength, plus noise."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evoker.effects import prompts
from evoker.engine import Engine, runtime_of
from evoker.errors import EvokerError
from evoker.latents import Dictionary
from evoker.model import Ids, Site
from evoker.options import Intervention

NORMS = 2.0  # the default strength, in median norms of the site
PAPER_STRENGTH = 200.0
NOISE_SHARE = 0.24  # the noise's length over the strength, as in the paper: sqrt(2304) / 200
LARGEST = 1e15  # the model squares what is written, and float32 ends at 3e38
_NOISE_ROWS = 2053  # a prime, so that latents meet the rows in different company
_STREAM_STRIDE = 1009  # about half the table


class Vectors:
    """An intervention made concrete for one source."""

    def __init__(self, intervention: Intervention, source: Dictionary, engine: Engine) -> None:
        strength = intervention.strength
        if strength is None:
            strength = default_strength(source, engine)
        width = source.directions([0]).shape[1]
        noise = intervention.noise
        if noise is None:
            noise = NOISE_SHARE * abs(strength) / width**0.5
        if max(abs(strength), noise) > LARGEST:
            raise EvokerError(f"A strength or noise above {LARGEST:g} would overflow inside the model.")
        self.source = source
        self.strength = strength
        self.noise = noise
        self._noise = self.noise * engine.tensor(_noise_table(intervention.seed, width)) if noise else None

    def __call__(self, indices: Sequence[int], count: int, stream: int = 0) -> Tensor:
        """[latents, count, width]. The noise depends on the seed, the latent and `stream` alone."""
        directions = self.strength * self.source.directions(indices)[:, None]
        if self._noise is None:
            return directions.repeat(1, count, 1)
        first_rows = torch.tensor(indices)[:, None] * count + stream * _STREAM_STRIDE
        rows = (first_rows + torch.arange(count)) % _NOISE_ROWS
        return directions + self._noise[rows.to(self._noise.device)]


@lru_cache(1)
def _noise_table(seed: int, width: int) -> NDArray[np.float32]:
    """One table serves every latent: drawing afresh for each would take longer than a GPU's scan."""
    return np.random.default_rng(seed).standard_normal((_NOISE_ROWS, width), np.float32)


def default_strength(source: Dictionary, engine: Engine) -> float:
    """Residual norms differ tenfold between models, so the strength follows the site's."""
    config = source.model.network.config
    is_papers_model = (config.model_type, config.hidden_size) == ("gemma2", 2304)
    if is_papers_model and source.output_site.kind.startswith("resid"):
        return PAPER_STRENGTH
    return in_site_norms(NORMS, source, engine)


def in_site_norms(multiple: float, source: Dictionary, engine: Engine) -> float:
    """`multiple` times the median norm of the site that `source` writes to, to three figures."""
    texts = tuple(prompts.tokenised(source, prompts.VALIDATION))
    name = "median norm", engine.dtype, source.output_site, texts
    median = runtime_of(source.model).kept(name, partial(_median_norm, engine, source.output_site, texts))
    return float(f"{multiple * median:.3g}")


@torch.no_grad()
def _median_norm(engine: Engine, site: Site, texts: Sequence[Ids]) -> float:
    norms = []
    for batch in engine.batches(texts):
        (hidden,) = engine.run(batch, [site])
        real = (batch.position > 0) & (batch.position < batch.lengths[batch.owner])
        norms.append(hidden[engine.tensor(real)].float().norm(dim=-1))
    return engine.model.check_finite(torch.cat(norms)).median().item()
