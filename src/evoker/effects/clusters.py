"""Multi-token analysis: the group of similar tokens that takes the most probability."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine import Engine

FLOOR = 0.005  # a token under this would seldom appear among the paper's 100 samples


def heaviest_clusters(engine: Engine, tokens: Tensor, mass: Tensor, similarity: float) -> NDArray[np.bool_]:
    """Which of each row's tokens, [latents, k], form its connected component with the most mass."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Centred, because some models' embeddings share a direction that would join every token.
    mean, scale = engine.unit_scales
    tokens = tokens.to(mean.device).clamp(max=len(scale) - 1)
    unit = (F.embedding(tokens, engine.network.embedding.weight) - mean) * scale[tokens][..., None]
    real = mass.to(mean.device) >= FLOOR
    real[:, 0] = True
    row, a, b = ((unit @ unit.mT > similarity) & real[:, None] & real[..., None]).nonzero().T.cpu().numpy()
    k, size = tokens.shape[1], tokens.numel()
    graph = coo_array((np.ones(len(row), bool), (row * k + a, row * k + b)), shape=(size, size))
    labels = connected_components(graph, directed=False)[1].reshape(-1, k)
    totals = np.bincount(labels.ravel(), torch.where(real.cpu(), mass.cpu(), 0).numpy().ravel())[labels]
    return labels == np.take_along_axis(labels, totals.argmax(1)[:, None], 1)
