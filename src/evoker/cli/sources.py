"""From SOURCE, LATENTS and their options to loaded latents."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Annotated

from typer import Option

import evoker
from evoker.cli.options import Column, Corpus, Tokens, given
from evoker.errors import EvokerError

if TYPE_CHECKING:
    from evoker.latents import Latents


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
