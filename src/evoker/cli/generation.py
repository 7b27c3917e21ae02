"""The commands about what a latent makes the model say."""

from typing import Annotated, Literal

from typer import Argument, Option

import evoker
from evoker.cli.options import Json, Noise, Out, Prompts, Samples, Seed, Some, Source, Spreading, Strength, given
from evoker.cli.output import finish, printer, show, working
from evoker.cli.sources import Loading, with_text


def scan(
    source: Source,
    latents: Some = None,
    *,
    strength: Strength = None,
    noise: Noise = None,
    threshold: Annotated[float, Option(help="The effect that makes a generation feature.")] = 0.8,
    token: Annotated[str | None, Option(help="List only the latents that make the model say this.")] = None,
    prompts: Prompts = None,
    samples: Samples = None,
    similarity: Annotated[
        float | None, Option(help="The cosine that joins tokens in a cluster. [default: 0.5]")
    ] = None,
    seed: Seed = 0,
    loading: Loading,
    spreading: Spreading,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find latents that make the model say one thing in any context.

    These are generation features. With --out, another --threshold or --token reads the saved scan.

    Example: evoker scan demo --token of
    """
    from evoker.report.terminal import scan_summary, view

    settings = given(strength=strength, noise=noise, prompts=prompts, samples=samples, similarity=similarity, seed=seed)
    settings, write = settings | spreading.settings(), printer(as_json)
    with working():
        chosen, streams = loading.latents(source, latents), as_json and token is None
        effects = evoker.scan(chosen, threshold=threshold, out=out, on_result=write if streams else None, **settings)
    if as_json:
        for effect in effects.saying(token) if token is not None else ():
            write(effect)
    else:
        show(view(effects[0]) if len(effects) == 1 and token is None else scan_summary(effects, token))
    finish(effects)


def steer(
    source: Source,
    latent: Annotated[str, Argument(metavar="LATENT")],
    text: Annotated[str | None, Argument(metavar="TEXT")] = None,
    *,
    mode: Annotated[Literal["replace", "add"], Option(help="Replace the site's tensor, or add to it.")] = "replace",
    every_step: Annotated[bool, Option("--every-step", help="Intervene at every new token too.")] = False,
    strength: Strength = None,
    noise: Noise = None,
    tokens: Annotated[int | None, Option(help="The most tokens to generate. [default: 24]")] = None,
    temperature: Annotated[float | None, Option(help="Sample at this temperature. [default: greedy]")] = None,
    seed: Seed = 0,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Continue a text with and without an intervention.

    Example: evoker steer demo 12 "The weather today is"
    """
    settings = given(strength=strength, noise=noise, tokens=tokens, temperature=temperature, seed=seed)
    selection, text = with_text(source, latent, text)
    with working():
        result = evoker.steer(loading.latents(source, selection), text, mode=mode, every_step=every_step, **settings)
    printer(as_json)(result)
