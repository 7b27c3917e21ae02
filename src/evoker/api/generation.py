"""What a latent makes the model say: `scan` and `steer`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from evoker import effects
from evoker.api.arguments import as_latents, like
from evoker.effects import THRESHOLD, Effect, Effects, Scan, Scanner, Steer, Steering, at_threshold
from evoker.errors import EvokerError
from evoker.latents import Latent
from evoker.runs.collect import Work, collect


def scan(
    latents: Latent | Iterable[Latent],
    *,
    threshold: float = THRESHOLD,
    out: str | Path | None = None,
    on_result: Callable[[Effect], None] | None = None,
    **settings: Any,
) -> Any:
    """Measure what each latent makes the model say. `settings` are those of `Scan`; `prompts` may be a file.

    The threshold only labels results, so a saved run can be read again under another.
    """
    chosen, label = as_latents(latents), at_threshold(threshold)
    options = Scan(**settings)
    work = Work(
        command="scan",
        sources=[chosen.dictionary],
        settings=options.model_dump(),
        latents=chosen.indices,
        compute=lambda todo: map(label, Scanner(chosen.dictionary, options).effects([chosen.indices[i] for i in todo])),
    )
    results = collect(work, out, on_result and (lambda effect: on_result(label(effect))))
    return like(latents, Effects(map(label, results), results.interrupted))


def steer(latent: Latent | Iterable[Latent], text: str, **settings: Any) -> Steering:
    """Continue `text` with and without an intervention. `settings` are those of `Steer`."""
    chosen = as_latents(latent)
    if len(chosen) != 1:
        raise EvokerError(f"Steering takes one latent, not {len(chosen):,}.")
    return effects.steer(chosen[0], text, Steer(**settings))
