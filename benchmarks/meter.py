"""What the benchmarks count: time, matmul work, memory, and the prompts that a search had scored."""

import resource
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
from transformers.pytorch_utils import Conv1D

from evoker.engine import ApproximateRead, Gradient, Read, ReadHeadInputs, gradients, head, matmul
from evoker.engine.reads import ReadTokens
from evoker.search.evoke import vocabulary


@dataclass
class Meter:
    seconds: float = 0.0
    flops: float = 0.0
    prompts: dict[str, list[tuple[int, ...]]] = field(default_factory=lambda: defaultdict(list))  # by kind of pass

    def count_layer(self, module, args, _output) -> None:
        if isinstance(module, torch.nn.Linear | Conv1D):
            self._count(args[0], module.weight)

    def counting(self, linear):
        def counted(x, weight, *rest, **named):
            if not named:  # else it is a module's forward, which `count_layer` sees
                self._count(x, weight)
            return linear(x, weight, *rest, **named)

        return counted

    def noting(self, serve):
        def noted(engine, requests):
            for r in requests:
                prompts = [splice.prompt for splice in r.splices] if isinstance(r, ApproximateRead) else r.prompts
                self.prompts[_kind(r)] += prompts
            return serve(engine, requests)

        return noted

    def settle(self) -> None:
        """A search with a prior and no penalty needs logits only for the prompts that it goes on from."""
        if with_prior := self.prompts.pop("prior", None):
            self.prompts["score"] += self.prompts["fluency"]
            self.prompts["fluency"] = with_prior

    def _count(self, x, weight) -> None:
        self.flops += 2 * (x.numel() // x.shape[-1]) * weight.numel() * (1 + x.requires_grad)


def _kind(request) -> str:
    if isinstance(request, Gradient):
        return "gradient"
    if isinstance(request, ReadHeadInputs):
        return "prior"
    return "fluency" if getattr(request, "keep_residuals", False) else "score"


@contextmanager
def metered():
    """Matmul work is that of linear layers, the output head and token ranking. A replayed CUDA graph is not seen."""
    meter = Meter()
    with ExitStack() as stack:
        stack.enter_context(torch.nn.modules.module.register_module_forward_hook(meter.count_layer))
        for module in (head, gradients, vocabulary):
            stack.enter_context(patch.object(module, "linear", meter.counting(module.linear)))
        for request in (Read, ReadTokens, ReadHeadInputs, ApproximateRead, Gradient):
            stack.enter_context(patch.object(request, "serve", meter.noting(request.serve)))
        began = _now()
        yield meter
        meter.seconds = _now() - began
        meter.settle()


def seconds(work) -> float:
    began = _now()
    work()
    return _now() - began


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of a large square product, the best of ten by either back end."""
    size = 8192 if device.type == "cuda" else 2048
    x = torch.randn(size, size, device=device).to(dtype)
    return 2 * size**3 / min(seconds(partial(product, x, x)) for product in (F.linear, matmul.linear) * 5)


def peak_gib() -> float:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
