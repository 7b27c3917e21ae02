"""Weights that `device_map` has sent to the CPU or disk, which accelerate loads only for the length of a call."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn


def store_of(module: Any) -> Any:
    """Where a module's weights are kept between calls, or None if they stay in it."""
    return module._hf_hook.weights_map if getattr(getattr(module, "_hf_hook", None), "offload", False) else None


def keep_loaded(module: Any) -> None:
    if (store := store_of(module)) is not None:
        module._hf_hook.offload = False
        for name, _ in list(module.named_parameters()):
            setattr(module, name, nn.Parameter(store[name].to(module._hf_hook.execution_device), requires_grad=False))


def weights(module: nn.Module) -> Iterator[Tensor]:
    """Every parameter once, offloaded ones too."""
    for name, weight in module.named_parameters():
        owner, _, own_name = name.rpartition(".")
        yield store_of(module.get_submodule(owner))[own_name] if weight.is_meta else weight
