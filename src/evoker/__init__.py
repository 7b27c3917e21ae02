"""Find what makes a language model's latent fire, and what it makes the model say.

Names are imported on first use, so that `evoker --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evoker.api import explain, scan, score, steer, visualize
    from evoker.errors import EvokerError
    from evoker.latents import Objective, joint, load, negative, weighted
    from evoker.report import write_page
    from evoker.runs import load_run

__all__ = [
    "EvokerError",
    "Objective",
    "explain",
    "joint",
    "load",
    "load_run",
    "negative",
    "scan",
    "score",
    "steer",
    "visualize",
    "weighted",
    "write_page",
]


def __getattr__(name: str) -> Any:
    if name in ("progress", "studies"):
        return import_module(f"evoker.{name}")
    if name in __all__:
        for room in ("errors", "latents", "runs", "report", "api"):
            if hasattr(module := import_module(f"evoker.{room}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'evoker' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
