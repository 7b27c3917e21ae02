"""The commands about what makes a latent fire."""

import re
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import evoker
from evoker.cli.options import Json, Noise, Out, Page, Searching, Selection, Source, Spreading, Strength, given, numbers
from evoker.cli.output import finish, printer, show, tell, working
from evoker.cli.sources import Evidencing, Loading, with_text
from evoker.errors import EvokerError

if TYPE_CHECKING:
    from evoker.latents import Latent


def explain(
    source: Source,
    latents: Selection = None,
    *,
    searching: Searching,
    strength: Strength = None,
    noise: Noise = None,
    loading: Loading,
    evidencing: Evidencing,
    spreading: Spreading,
    out: Out = None,
    page: Page = None,
    as_json: Json = False,
) -> None:
    """Show what makes a latent fire and what it makes the model say.

    The answer also goes to a page.

    Example: evoker explain demo 12
    """
    from evoker.report.html import PAGE

    settings = searching.settings() | spreading.settings() | given(strength=strength, noise=noise)
    with working():
        chosen = evidencing.applied(loading.latents(source, latents, needed=True))
        results = evoker.explain(chosen, out=out, on_result=printer(as_json), **settings)
    name = f"evoker-{Path(chosen.dictionary.name).stem}-{latents or chosen.indices[0]}"
    default = out / PAGE if out else _unused_page(name)
    tell(f"Page: {evoker.write_page(evoker.load_run(out).results if out else results, page or default)}")
    finish(results)


def visualize(
    source: Source,
    latents: Selection = None,
    *,
    searching: Searching,
    objective: Annotated[
        Literal["each", "negative", "sum", "l0.1"],
        Option(help="Each latent up, each down, their sum, or all firing at once."),
    ] = "each",
    weights: Annotated[str | None, Option(help="For a sum: one weight a latent, such as 1,-0.5.")] = None,
    also: Annotated[
        list[str] | None,
        Option(metavar="SOURCE@LATENTS", help="For sum and l0.1: latents of another SAE, or of neurons:LAYER."),
    ] = None,
    loading: Loading,
    evidencing: Evidencing,
    spreading: Spreading,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find prompts that make latents fire.

    Example: evoker visualize demo 0-7 --effort quick --json
    """
    settings = searching.settings() | spreading.settings()
    if (weights and objective != "sum") or (also and objective in ("each", "negative")):
        raise EvokerError("--weights goes with --objective sum, and --also with sum or l0.1.")
    with working():
        chosen = evidencing.applied(loading.latents(source, latents, needed=True))
        others = [latent for name in also or () for latent in _others(name, chosen, loading)]
        targets = _objectives(objective, [*chosen, *others], weights)
        results = evoker.visualize(targets, out=out, on_result=printer(as_json), **settings)
    finish(results)


def score(
    source: Source,
    latents: Annotated[str, Argument(metavar="LATENTS")],
    text: Annotated[str | None, Argument(metavar="TEXT")] = None,
    *,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Show each token's activation on your own text.

    Example: evoker score demo 12 "The weather today is"
    """
    (selection, text), write = with_text(source, latents, text), printer(as_json)
    for result in evoker.score(loading.latents(source, selection), text):
        write(result)


def methods(name: Annotated[str | None, Argument(metavar="[METHOD]")] = None) -> None:
    """List the search methods' settings, which --set changes.

    Example: evoker methods adapt
    """
    from evoker.report.terminal import table
    from evoker.search import METHODS, find_method

    for method in (find_method(one, {}) for one in ([name] if name else METHODS)):
        fields = type(method).model_fields.items()
        show(f"\n[bold]{method.name}[/bold]: {method.__doc__}")
        show(
            table(
                ["<setting", "default", "<meaning"], ([key, str(f.default), f.description or ""] for key, f in fields)
            )
        )


def _others(name: str, first: Any, loading: Loading) -> Any:
    source, at, selection = name.rpartition("@")
    if not at:
        raise EvokerError(f"--also takes SOURCE@LATENTS, such as demo@12, not {name!r}.")
    return evoker.load(source, first, bos=loading.bos, allow_pickle=loading.allow_pickle).all[selection]


def _objectives(kind: str, latents: list["Latent"], weights: str | None) -> Any:
    if kind in ("each", "negative"):
        return latents if kind == "each" else [evoker.negative(latent) for latent in latents]
    return [evoker.joint(latents) if kind == "l0.1" else evoker.weighted(latents, numbers("--weights", weights))]


def _unused_page(name: str) -> Path:
    """An earlier page may be the only copy of its result, so it stays."""
    stem = re.sub(r"[^\w-]+", "_", name)[:80]
    paths = (Path(f"{stem}.html" if n == 1 else f"{stem}.{n}.html") for n in count(1))
    return next(path for path in paths if not path.exists())
