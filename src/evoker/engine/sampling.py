"""Text from the model, one token at a time, on its own key-value cache."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from evoker.engine.engine import Engine
from evoker.engine.interventions import check_writable
from evoker.model import FINAL, Ids, Site
from evoker.model.network import Network

Choose = Callable[[int, Tensor], Tensor]  # step, [rows, vocabulary] logits in any dtype -> [rows] tokens
Steer = Callable[[Tensor, Tensor], Tensor]  # [rows, positions, width] at a site, [positions] -> the same


def generate(
    engine: Engine, prompt: Ids, rows: int, steps: int, choose: Choose, steer: tuple[Site, Steer] | None = None
) -> Iterator[Tensor]:
    """`rows` continuations of one prompt, a column of tokens at a time."""
    if steer:
        check_writable(steer[0])
    seen = engine.tensor([prompt]).expand(rows, -1)
    cache = None
    for step in range(steps):
        logits, cache = _step(engine.network, seen, cache, steer)
        engine.model.check_finite(logits.amax(-1))
        tokens = choose(step, logits).to(seen.device)
        seen = torch.cat([seen, tokens[:, None]], 1)
        yield tokens


def draw(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Sample by inverting the distribution, so that the caller's stream is the only randomness."""
    cumulative = probabilities.cumsum(-1)
    return torch.searchsorted(cumulative, uniform.to(cumulative).clamp(min=1e-7) * cumulative[..., -1:])


@torch.no_grad()
def _step(network: Network, seen: Tensor, cache: Any, steer: tuple[Site, Steer] | None) -> tuple[Tensor, Any]:
    """The last position's logits, and the cache. A model with no standard cache reads everything again."""
    first = 0 if cache is None else seen.shape[1] - 1
    positions = torch.arange(first, seen.shape[1], device=seen.device)
    steering = network.hook_point(steer[0]).hooked(partial(_steered, steer[1], positions)) if steer else nullcontext()
    with steering, network.hook_point(FINAL).hooked(lambda x: x[:, -1:]):
        output = network(input_ids=seen[:, first:], past_key_values=cache, use_cache=True)
    return output.logits[:, -1], output.get("past_key_values")


def _steered(steer: Steer, positions: Tensor, x: Tensor) -> Tensor:
    """Some models flatten rows and positions inside a block."""
    return steer(x.reshape(-1, len(positions), x.shape[-1]), positions).view_as(x)
