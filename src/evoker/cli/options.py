"""Options that several commands share, each declared once."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import evoker
from evoker.errors import EvokerError

if TYPE_CHECKING:
    from evoker.latents import Latents

Source = Annotated[str, Argument(metavar="SOURCE", help="demo, neurons, an SAE's folder, or a file of directions.")]
Selection = Annotated[str, Argument(metavar="LATENTS", help="12, 0-63 (inclusive) or 3,7,10-20.")]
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
class Loading:
    model: Annotated[str | None, Option(help="A hub id or folder, in place of the SAE's own model.")] = None
    layer: Annotated[int | None, Option(help="The layer of neurons or directions, from 0.")] = None
    site: Annotated[str | None, Option(help="Where directions read, such as mlp_out. [default: resid_post]")] = None
    bos: Annotated[bool | None, Option("--bos/--no-bos", help="Start texts with BOS. [default: as the SAE says]")] = (
        None
    )
    device: Annotated[
        str | None, Option(help="cpu, cuda, cuda:1, or auto for all GPUs. [default: cuda if present]")
    ] = None
    dtype: Annotated[str | None, Option(help="float32, bfloat16 or float16, for the search too.")] = None

    def latents(self, source: str, selection: str | None) -> "Latents":
        from evoker.latents.latent import parse_selection

        if selection is None:
            return evoker.load(source, **asdict(self))
        parse_selection(selection)  # a typing slip need not wait for the model
        return evoker.load(source, **asdict(self))[selection]


@dataclass
class Searching:
    method: Annotated[str, Option(help="evoke, adapt, gcg, beast or epo.")] = "evoke"
    effort: Annotated[
        str | None, Option(help="For evoke: quick, normal or thorough. [default: normal; quick in explain]")
    ] = None
    fluency: Annotated[str | None, Option(help="For evoke: off, normal or high. [default: normal]")] = None
    seconds: Annotated[float | None, Option(help="Stop each latent's search after this long.")] = None
    set: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Any setting that `evoker methods` lists.")] = (
        None
    )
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
        for pair in settings.pop("set", ()):
            name, equals, value = pair.partition("=")
            name = name.strip().replace("-", "_")
            if not equals or name in ("out", "on_result", "latents", "strength", "noise"):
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
