"""Text from the model, one token at a time, on its own key-value cache."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from evoker.engine.passes import Engine
from evoker.model import FINAL, Ids, Site
from evoker.model.network import Network

Choose = Callable[[int, Tensor], Tensor]  # step, [rows, vocabulary] logits -> [rows] tokens
Steer = Callable[[Tensor, Tensor], Tensor]  # [rows, positions, width] at a site, [positions] -> the same


def generate(
    engine: Engine, prompt: Ids, rows: int, steps: int, choose: Choose, steer: tuple[Site, Steer] | None = None
) -> Iterator[Tensor]:
    """`rows` continuations of one prompt, a column of tokens at a time."""
    network = Network(engine.network.module, attention="eager")
    network.head.forward = nn.Identity().forward  # `engine.head` needs only the last position
    seen, cache = engine.tensor([prompt]).expand(rows, -1), None
    for step in range(steps):
        hidden, cache = _step(network, seen, cache, steer)
        tokens = choose(step, engine.model.check_finite(engine.head.logits(hidden))).to(seen.device)
        seen = torch.cat([seen, tokens[:, None]], 1)
        yield tokens


def draw(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Sample by inverting the distribution, so that the caller's stream is the only randomness."""
    cumulative = probabilities.cumsum(-1)
    return torch.searchsorted(cumulative, uniform.to(cumulative).clamp(min=1e-7) * cumulative[..., -1:])


@torch.no_grad()
def _step(network: Network, seen: Tensor, cache: Any, steer: tuple[Site, Steer] | None) -> tuple[Tensor, Any]:
    """The head's input at the last position, and the cache. A model with no standard cache reads everything again."""
    positions = torch.arange(0 if cache is None else seen.shape[1] - 1, seen.shape[1], device=seen.device)
    hidden: list[Tensor] = []
    steering = network.tap(steer[0]).editing(lambda x: steer[1](x, positions)) if steer else nullcontext()
    with steering, network.tap(FINAL).editing(lambda x: hidden.append(x[:, -1].clone())):
        output = network(input_ids=seen[:, positions], past_key_values=cache, use_cache=True)
    return hidden[0], output.get("past_key_values")
