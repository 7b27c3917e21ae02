"""Fewer, larger kernels in place of the small operations that models spell out."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

COMPILE_VARIABLE = "EVOKER_COMPILE"  # 1 compiles from the start, and 0 never
_REPAID = 2**40  # elements: by then a GPU has spent about as long on the unfused form as compiling takes


def fuse(module: nn.Module) -> None:
    """Use torch's own GELU and RMSNorm, which need no compiler."""
    for part in module.modules():
        if "forward" in vars(part):  # done already, or hooked by accelerate
            continue
        if isinstance(part, NewGELUActivation):
            part.forward = _gelu
        elif type(part).__name__.endswith("RMSNorm") and (fused := _fused_norm(part)):
            part.forward = fused


class Compiled:
    """A function of tensors that is compiled for a GPU once it has done enough work to repay that."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function, self._elements, self._failed = function, 0, False

    def __call__(self, x: Tensor, *rest: Any) -> Tensor:
        self._elements += x.numel() * x.is_cuda
        wanted = {"0": False, "1": True}.get(os.environ.get(COMPILE_VARIABLE, ""), self._elements > _REPAID)
        if wanted and not self._failed and not x.requires_grad:
            try:
                return _compile(self._function)(x, *rest)
            except torch._dynamo.exc.TorchDynamoException:  # as where there is no Triton or C compiler
                self._failed = True
        return self._function(x, *rest)


@cache
def _compile(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=True)


def _gelu(x: Tensor) -> Tensor:
    """The tanh GELU. GPT-2 spells it out in eight operations, and torch's float32 tanh is slow on a CPU."""
    if x.requires_grad or not x.is_cpu or x.dtype != torch.float32:
        return F.gelu(x, approximate="tanh")
    slope = 2 * (2 / torch.pi) ** 0.5  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_().mul_(x)


def _fused_norm(norm: Any) -> Callable[[Tensor], Tensor] | None:
    """A gain is the weight, or as in Gemma one more than it. Whichever gives the module's own output is used."""
    weight, eps = getattr(norm, "weight", None), getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", None)
    if weight is None or weight.ndim != 1 or not eps or norm.forward.__code__.co_argcount != 2:
        return None
    probe = torch.linspace(-1, 2, len(weight), device=weight.device).to(weight.dtype)[None, None]
    expected = norm(probe).float()
    for gain in (weight, weight + 1):
        fused = partial(_rms_norm, gain, eps)
        if (fused(probe).float() - expected).norm() <= 2 * torch.finfo(weight.dtype).eps * expected.norm():
            return fused
    return None


def _rms_norm(gain: Tensor, eps: float, x: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain.to(x.dtype), eps)
