"""Small passes as CUDA graphs. A search for one latent otherwise waits on kernel launches, not on the GPU."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

Pass = Callable[..., list[Tensor]]

NODES = 4096  # above this, launches are hidden behind the work
_SEEN = 3  # passes of one shape before it is worth recording


def bucket(size: int) -> int:
    """Sizes are rounded up by at most a quarter, so that few graphs serve all passes."""
    step = 1 << max(0, size.bit_length() - 3)
    return -(-size // step) * step


class Graphs:
    """A graph is trusted only if it gives what the pass itself gives. After any failure, none is used."""

    def __init__(self) -> None:
        self.works = True
        self._seen: Counter[Hashable] = Counter()
        self._recorded: dict[Hashable, tuple[list[Tensor], Callable[[], list[Tensor]]]] = {}
        self._shared: dict[str, Any] = {}

    def run(self, name: Hashable, function: Pass, inputs: Sequence[Tensor]) -> list[Tensor]:
        """`function(*inputs)`, which may depend on nothing but `name` and its inputs."""
        key = name, tuple(x.shape for x in inputs)
        if key in self._recorded:
            return self._replay(key, inputs)
        outputs = function(*inputs)
        self._seen[key] += 1
        if self.works and self._seen[key] >= _SEEN:
            self._try_recording(key, function, inputs, outputs)
        return outputs

    def _replay(self, key: Hashable, inputs: Sequence[Tensor]) -> list[Tensor]:
        buffers, replay = self._recorded[key]
        for buffer, x in zip(buffers, inputs, strict=True):
            buffer.copy_(x)
        return [x.clone() for x in replay()]  # graphs share memory, so the next may write over these

    def _try_recording(self, key: Hashable, function: Pass, inputs: Sequence[Tensor], expected: list[Tensor]) -> None:
        buffers = [torch.zeros_like(x) for x in inputs]  # so that the check sees whether a replay reads its inputs
        try:
            self._recorded[key] = buffers, self._record(function, buffers)
            pairs = zip(self._replay(key, inputs), expected, strict=True)
            self.works = all((a - b).float().norm() <= 0.01 * b.float().norm() for a, b in pairs)
        except RuntimeError:
            self.works = False
        if not self.works:
            self._recorded.clear()

    def _record(self, function: Pass, buffers: list[Tensor]) -> Callable[[], list[Tensor]]:
        with torch.cuda.device(buffers[0].device):
            self._shared = self._shared or {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream()}
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **self._shared):
                outputs = function(*buffers)

        def replay() -> list[Tensor]:
            graph.replay()
            return outputs

        return replay
