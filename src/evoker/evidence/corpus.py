"""A corpus as a stream of contexts for the model."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash
from pydantic import Field

from evoker.errors import EvokerError
from evoker.evidence import documents
from evoker.evidence.documents import RECORDS, TEXT, Document, suffix
from evoker.evidence.examples import TOP
from evoker.latents import Dictionary
from evoker.model import Ids
from evoker.settings import Settings

HUB_TOKENS = 5_000_000  # about as many as Neuronpedia reads; a data set on the hub may be all but endless
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)
log = logging.getLogger("evoker")


class Reading(Settings):
    column: str = "text"
    """The column or field that has the text."""
    split: str = "train"
    """Of a data set on the hub."""
    tokens: int | None = Field(default=None, ge=1)
    """Stop after this many; by default files are read whole, and a data set on the hub to 5,000,000."""
    context: int = Field(default=128, ge=2)
    """Tokens that the model reads at a time, BOS included."""
    top: int = Field(default=TOP, ge=1, le=1000)
    """Examples to keep for each latent."""


class Corpus:
    """`given` is a file, a folder, the name of a data set on the hub, or an iterable of texts or rows."""

    def __init__(self, given: str | Path | Iterable[Any], reading: Reading) -> None:
        self._given, self.reading = given, reading
        self._files = _files(given) if isinstance(given, str | Path) else []
        self._on_hub = isinstance(given, str) and not self._files
        self.name = str(given) if isinstance(given, str | Path) else "the given texts"
        self.name = Path(self.name).absolute().name if self._files else self.name  # results are passed around
        self._limit = reading.tokens or (HUB_TOKENS if self._on_hub else None)
        self._bytes = sum(path.stat().st_size for path in self._files)
        self._tokens = self._characters = 0

    @property
    def done(self) -> float:
        """Roughly the share read so far."""
        return min(0.99, max(self._tokens / (self._limit or 2**62), self._characters / (self._bytes or 2**62)))

    def identity(self) -> str:
        """Files count by size and date: they may be far too large to hash."""
        if self._files:
            return _hash((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in self._files)
        if not isinstance(self._given, Sequence):
            raise EvokerError("A run folder must be able to tell its corpus from another; give a path, name or list.")
        return self.name if self._on_hub else _hash(self._given)

    def contexts(self, source: Dictionary) -> Iterator[Ids]:
        """Each document cut into consecutive contexts, each with its own start token."""
        for document in self._documents():
            for ids in self._windows(source, document):
                if self._limit and self._tokens >= self._limit:
                    return
                ids = ids[: self._limit - self._tokens] if self._limit else ids
                self._tokens += len(ids)
                yield source.start + ids

    def _windows(self, source: Dictionary, document: Document) -> Iterator[Ids]:
        size, skip = self.reading.context - len(source.start), len(source.start)
        rest: Ids = ()
        for number, piece in enumerate(document):
            self._characters += len(piece)
            rest += source.tokenise(piece)[skip:] if number or piece.strip() else ()
            whole = len(rest) - len(rest) % size
            yield from (rest[i : i + size] for i in range(0, whole, size))
            rest = rest[whole:]
        if rest:
            yield rest

    def _documents(self) -> Iterator[Document]:
        column = self.reading.column
        if self._files:
            return (document for path in self._files for document in documents.in_file(path, column))
        if isinstance(self._given, str | Path):
            return documents.on_hub(str(self._given), self.reading.split, column)
        return documents.in_records(enumerate(self._given, 1), column, self.name)


def _files(given: str | Path) -> list[Path]:
    """Empty for the name of a data set on the hub."""
    path = Path(given).expanduser()
    if not os.path.exists(path):  # noqa: PTH110  (`Path.exists` raises on a name that is too long)
        is_name = isinstance(given, str) and _HUB_NAME.fullmatch(given) and suffix(path) not in TEXT + RECORDS
        if is_name and not path.parent.is_dir():
            return []
        raise EvokerError(f"No such file or folder: {given}. A data set on the hub is named OWNER/NAME.")
    if not path.is_dir():
        return [path]
    seen = [p for p in sorted(path.rglob("*")) if p.is_file() and "/." not in f"/{p.relative_to(path).as_posix()}"]
    if not (known := [p for p in seen if suffix(p) in TEXT + RECORDS]):
        raise EvokerError(f"The corpus {given} has no files that end in {', '.join(TEXT + RECORDS)}.")
    if others := sorted(set(seen) - set(known)):
        log.warning("Skipping %d files of other kinds in %s, such as %r.", len(others), given, others[0].name)
    return known


def _hash(parts: Iterable[Any]) -> str:
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(ascii(part).encode())
    return digest.hexdigest()
