"""Options that several commands share, each declared once."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import evoker
from evoker.errors import EvokerError

if TYPE_CHECKING:
    from evoker.latents import Latents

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

    allow_pickle: Annotated[bool, Option("--allow-pickle", help="Open an SAE that is published as a pickle.")] = False

    def latents(self, source: str, selection: str | None, needed: bool = False) -> "Latents":
        _check_selection(source, selection, needed)
        return _select(evoker.load(source, **asdict(self)), selection)

    def each(self, names: list[str], selection: str | None, needed: bool = False) -> Iterator["Latents"]:
        """One source at a time. A name may be SOURCE@LATENTS."""
        from evoker.latents.sources import load_each

        matches = (re.fullmatch(r"(.+)@([\d,\s-]+)", name) or (name, name, selection) for name in names)
        pairs = [(match[1], match[2]) for match in matches]
        for source, own in pairs:
            _check_selection(source, own, needed)
        return map(_select, load_each([source for source, _ in pairs], **asdict(self)), [own for _, own in pairs])


@dataclass
class Evidencing:
    examples: Annotated[
        list[str] | None,
        Option(
            metavar="RUN",
            help="Dataset examples from `evoker examples --out`, once for each source; or none. "
            "[default: those beside the SAE, or Neuronpedia's]",
        ),
    ] = None
    corpus: Corpus = None
    column: Column = None
    tokens: Tokens = None

    def applied(self, latents: "Latents") -> "Latents":
        return next(self.for_each([latents], 1))

    def for_each(self, sources: Iterable["Latents"], count: int) -> Iterator["Latents"]:
        paths = ["none"] * count if self.examples == ["none"] else self.examples
        if paths and (self.corpus or len(paths) != count):
            raise EvokerError("Give --examples once for each source, or else --corpus.")
        if not self.corpus and (self.column or self.tokens):
            raise EvokerError("--column and --tokens go with --corpus.")
        return map(self._give, sources, paths or repeat(None))

    def _give(self, latents: "Latents", path: str | None) -> "Latents":
        if self.corpus:
            found = evoker.examples(latents, self.corpus, **given(column=self.column, tokens=self.tokens))
            if found.interrupted:
                raise KeyboardInterrupt
            return latents.with_examples(found)
        return latents.with_examples(None if path == "none" else path) if path else latents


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


def with_text(source: str, first: str, second: str | None) -> tuple[str | None, str]:
    """LATENTS and TEXT. The first may be left out after a URL that names its latent."""
    if second is None and not _names_latent(source):
        raise EvokerError("Give the latents and then the text, in quotes.")
    return (None, first) if second is None else (first, second)


def _check_selection(source: str, selection: str | None, needed: bool) -> None:
    """A slip need not wait for the model."""
    from evoker.latents.latent import parse_selection

    if selection is not None:
        parse_selection(selection)
    elif needed and not _names_latent(source):
        raise EvokerError(f"Say which latents of {source}, such as 12, 0-63 or 3,7,10-20.")


def _names_latent(source: str) -> bool:
    from evoker.latents.addresses import parse_address

    return (address := parse_address(source)) is not None and address.latent is not None


def _select(latents: "Latents", selection: str | None) -> "Latents":
    return latents if selection is None else latents.all[selection]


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
