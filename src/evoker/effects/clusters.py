"""Multi-token analysis: the group of similar tokens that takes the most probability."""

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine.tensor_cache import cached_tensor

FLOOR = 0.005  # a token under this would seldom appear among the paper's 100 samples
_SAMPLE = 8192  # rows of the table that its shape is estimated from
_RECIPE = 1  # raise it when `_whitening` changes


class Clusterer:
    """Joins tokens whose whitened embeddings have a cosine above some similarity.

    In GPT-2 and SmolLM2 all common tokens share a few strong directions, and raw or merely centred
    cosines chain them into one cluster. So every direction is shrunk to at most the median variance.
    """

    def __init__(self, table: Tensor) -> None:
        self.table = table
        sample = table[:: max(1, len(table) // _SAMPLE)].float()
        self.mean = sample.mean(0)
        key = _RECIPE, sample.shape, xxhash.xxh3_128_hexdigest(sample.cpu().contiguous().numpy().data)
        self.whiten = cached_tensor("whitening", key, lambda: _whitening(sample)).to(table.device)

    def heaviest(self, tokens: Tensor, mass: Tensor, similarity: float) -> NDArray[np.bool_]:
        """Which of each row's tokens, [latents, k] and likeliest first, form the component with the most mass."""
        tokens, mass = tokens.to(self.table.device), mass.to(self.table.device)
        real = mass >= FLOOR
        real[:, 0] = True
        labels = _components(self._are_similar(tokens * real, similarity) & real[:, None] & real[..., None])
        totals = np.bincount(labels.ravel(), (mass * real).cpu().numpy().ravel())[labels]
        return labels == np.take_along_axis(labels, totals.argmax(1)[:, None], 1)

    def _are_similar(self, tokens: Tensor, similarity: float) -> Tensor:
        """[latents, k] -> [latents, k, k]"""
        distinct, inverse = tokens.clamp(max=len(self.table) - 1).unique(return_inverse=True)
        whitened = (self.table[distinct].float() - self.mean) @ self.whiten
        unit = F.normalize(whitened, dim=-1)[inverse]
        return unit @ unit.mT > similarity


def _components(linked: Tensor) -> NDArray[np.int64]:
    """A label for each token's connected component, [latents, k]. No two latents share one."""
    latents, k, _ = linked.shape
    reaches = linked | linked.mT | torch.eye(k, dtype=torch.bool, device=linked.device)
    for _ in range((k - 1).bit_length()):  # each round doubles the length of the paths
        paths = reaches.float()
        reaches = paths @ paths > 0
    first_member = reaches.cpu().numpy().argmax(-1)
    return first_member + k * np.arange(latents)[:, None]


def _whitening(sample: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(sample.T.cov())
    return axes * variances.clamp(min=max(variances.median().item(), 1e-12)).rsqrt()
