"""Fewer, larger kernels in place of the small operations that models spell out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from evoker.model import user_code

Kernel = Callable[[Tensor], Tensor]


def fuse(module: nn.Module) -> int:
    """Use torch's own GELU and RMSNorm, which need no compiler. Gives the number of modules that now do."""
    fused = 0
    for part in module.modules():
        if kernel := _kernel_for(part):
            part.forward = kernel
            fused += 1
    return fused


def _kernel_for(part: nn.Module) -> Kernel | None:
    if "forward" in vars(part) or user_code.is_users(type(part)):  # replaced by accelerate or the user
        return None
    if isinstance(part, NewGELUActivation):
        return _gelu
    return _fused_norm(part) if type(part).__name__.endswith("RMSNorm") else None


def _gelu(x: Tensor) -> Tensor:
    """The tanh GELU. GPT-2 spells it out in eight operations, and torch's tanh is slow on a CPU."""
    if x.is_cpu and x.dtype == torch.bfloat16:
        return F.gelu(x)  # the exact form is six times as fast there, and differs by less than bfloat16's rounding
    if x.requires_grad or not x.is_cpu or x.dtype != torch.float32:
        return F.gelu(x, approximate="tanh")
    slope = 2 * (2 / torch.pi) ** 0.5  # (1 + tanh(u)) / 2 is sigmoid(2u)
    twice_u = torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x)
    return twice_u.sigmoid_().mul_(x)


def _fused_norm(norm: Any) -> Kernel | None:
    """A gain is the weight, or as in Gemma one more than it. Whichever gives the module's own output is used."""
    weight = getattr(norm, "weight", None)
    eps = getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", None)
    takes_one_tensor = norm.forward.__code__.co_argcount == 2
    if not isinstance(weight, nn.Parameter) or weight.ndim != 1 or not eps or not takes_one_tensor:
        return None
    probe = torch.linspace(-1, 2, len(weight), device=weight.device).to(weight.dtype)[None, None]
    expected = norm.forward(probe).float()
    tolerance = 2 * torch.finfo(weight.dtype).eps * expected.norm()
    for gain in (weight, weight + 1):
        kernel = partial(_rms_norm, gain, eps)
        if (kernel(probe).float() - expected).norm() <= tolerance:
            return kernel
    return None


def _rms_norm(gain: Tensor, eps: float, x: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain.to(x.dtype), eps)
