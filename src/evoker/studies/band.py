"""Comparing methods at like fluency, as ContextBench does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from evoker.engine import complete, runtime_of
from evoker.errors import EvokerError
from evoker.evidence import examples_for
from evoker.latents import Latents, maximise
from evoker.model import Ids
from evoker.results.prompts import Prompt, rated
from evoker.search.fluency import Fluency
from evoker.search.measure import measure
from evoker.studies.searching import Searched

Band = tuple[float, float]  # the least and most cross-entropy, in nats a token

_CHUNK = 16  # prompts whose cross-entropy is worked out at a time


def as_band(band: Sequence[float] | str) -> Band:
    try:
        low, high = map(float, band.split(",") if isinstance(band, str) else band)
    except (TypeError, ValueError):
        raise EvokerError("A band is two cross-entropies, such as 3,9.") from None
    if not 0 <= low < high:
        raise EvokerError(f"A band runs from a cross-entropy of 0 or more to a higher one, not from {low} to {high}.")
    return low, high


def within(band: Band, one: Searched) -> Searched:
    """With only its strongest prompt in the band, of all that the search held. It may be left with none."""
    source = one.latent.dictionary
    with source.model.in_use():
        prompts = [prompt for prompt in [*one.result.prompts, *_best_held(band, one)] if _is_in(band, prompt)]
        evidence = examples_for(Latents(source, [one.latent.index])).rescored(one.latent.index)
    best = sorted(prompts, key=lambda prompt: -prompt.objective)[:1]
    if evidence:
        best = [rated(prompt, evidence) for prompt in best]
    return replace(one, result=replace(one.result, prompts=best))


def band_notes(band: Band, searched: Sequence[Searched]) -> list[str]:
    notes = [
        f"Each method is judged by its strongest prompt with a cross-entropy from {band[0]:g} to {band[1]:g}, of all "
        "that it held. The figure of activation against time takes no account of that."
    ]
    if empty := Counter(one.method for one in searched if not one.result.prompts):
        counts = ", ".join(f"{count} for {method}" for method, count in empty.items())
        notes.append(f"Latents with no prompt in the band count as not fired: {counts}.")
    return notes


def _best_held(band: Band, one: Searched) -> list[Prompt]:
    """The engine finds it, and a plain pass has the last word."""
    engine = runtime_of(one.latent.dictionary.model).engine("exact")
    fluency = Fluency(one.template, top=1)
    held = _held(one)
    for start in range(0, len(held), _CHUNK):
        chunk = held[start : start + _CHUNK]
        for ids, cross_entropy in zip(chunk, complete(engine, fluency.cross_entropies(chunk)), strict=True):
            if band[0] <= cross_entropy <= band[1]:
                prompt = measure(engine, maximise(one.latent), one.template, ids)
                if _is_in(band, prompt):
                    return [prompt]
    return []


def _held(one: Searched) -> list[Ids]:
    """Strongest first."""
    values: dict[Ids, float] = {}
    for step in one.result.trajectory:
        values.update(zip(step.token_ids, step.values, strict=True))
    return sorted(filter(one.template.legal, values), key=values.__getitem__, reverse=True)


def _is_in(band: Band, prompt: Prompt) -> bool:
    return band[0] <= prompt.cross_entropy <= band[1]
