"""Options that several commands share, each declared once."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evoker.errors import EvokerError

_NOT_SETTINGS = ("out", "on_result", "latents", "sources", "strength", "noise", "repeats", "per_bin", "hardness")

Source = Annotated[
    str,
    Argument(
        metavar="SOURCE", help="demo, RELEASE:SAE_ID, a Neuronpedia id or URL, an SAE's folder, neurons, or a file."
    ),
]
Selection = Annotated[
    str | None, Argument(metavar="LATENTS", help="12, 0-63 (inclusive) or 3,7,10-20. A URL may carry its own.")
]
Set = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Any setting that `evoker methods` lists.")]
Page = Annotated[Path | None, Option(help="Where to write the page. [default: in the run folder, or else here]")]
Corpus = Annotated[str | None, Option(help="Find dataset examples here: a file, a folder, or OWNER/NAME on the hub.")]
Column = Annotated[str | None, Option(help="The corpus's column of text. [default: text]")]
Tokens = Annotated[int | None, Option(help="Read this many tokens of it. [default: all; on the hub, 5,000,000]")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a latent, and nothing else.")]
Out = Annotated[
    Path | None, Option(metavar="RUN", help="Save each result here as it finishes; the same command resumes.")
]
Some = Annotated[str | None, Argument(metavar="[LATENTS]", help="12, 0-63 (inclusive) or 3,7,10-20. [default: all]")]
Prompts = Annotated[
    Path | None, Option(help="A text file of prompts to intervene on, one a line. [default: the paper's]")
]
Samples = Annotated[int | None, Option(help="Estimate from this many samples a prompt, as the paper does.")]
Seed = Annotated[int, Option(help="The random seed.")]
Strength = Annotated[float | None, Option(help="The intervention's length. [default: twice the site's median norm]")]
Noise = Annotated[float | None, Option(help="Its noise's standard deviation. [default: scaled to the strength]")]


@dataclass
class Spreading:
    workers: Annotated[int | None, Option(help="Share the latents among this many Ray workers.")] = None
    ray_address: Annotated[str | None, Option(help="A Ray cluster to join. [default: a local Ray]")] = None

    def settings(self) -> dict[str, Any]:
        return given(**asdict(self))


@dataclass
class Searching:
    method: Annotated[str, Option(help="evoke, adapt, gcg, beast, epo, or your own FILE.py:CLASS.")] = "evoke"
    effort: Annotated[
        str | None, Option(help="For evoke: quick, normal or thorough. [default: normal; quick in explain]")
    ] = None
    fluency: Annotated[str | None, Option(help="For evoke: off, normal or high. [default: normal]")] = None
    seconds: Annotated[float | None, Option(help="Stop each latent's search after this long.")] = None
    set: Set = None
    prompts: Annotated[int | None, Option(help="The most prompts to return for a latent. [default: 4]")] = None
    length: Annotated[int | None, Option(help="The most free tokens in a prompt. [default: 10]")] = None
    before: Annotated[str | None, Option(help="Fixed text before the free tokens.")] = None
    after: Annotated[str | None, Option(help="Fixed text after them; the latent is read at its end.")] = None
    chat: Annotated[bool, Option("--chat", help="Put the prompt in the model's chat template.")] = False
    start: Annotated[list[str] | None, Option(help="A prompt to start from. Repeatable.")] = None
    ban: Annotated[list[str] | None, Option(help="A word or token that may not appear. Repeatable.")] = None
    ascii: Annotated[bool, Option("--ascii", help="Use ASCII only.")] = False
    trajectory: Annotated[bool, Option("--trajectory", help="Record the prompts held at each step.")] = False
    seed: Seed = 0

    def settings(self) -> dict[str, Any]:
        settings = given(**asdict(self))
        assigned = assignments(settings.pop("set", None))
        return settings | assigned


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    settings = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or name in _NOT_SETTINGS:
            raise EvokerError(f"--set takes a method's NAME=VALUE, not {pair!r}.")
        settings[name] = value.strip()
    return settings


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set; the rest keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise EvokerError(f"{option} takes numbers with commas between them, not {text!r}.") from None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's dataclass parameters to typer as their fields."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flat(**values: Any) -> None:
        made = {name: group(**{field: values.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**made, **values)

    spread = [one for name, p in parameters.items() for one in (fields[name].values() if name in groups else [p])]
    flat.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    flat.__annotations__ = {p.name: p.annotation for p in spread}
    return flat
