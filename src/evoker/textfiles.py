"""Users' text files: UTF-8, plain or gzipped, as lines or as a table."""

import csv
import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from evoker import limits
from evoker.errors import EvokerError, first_line

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 10  # rows that may come before a table's header


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Any fault in reading, here or in the caller's block, becomes a message that names the file."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise EvokerError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise EvokerError(f"Cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}.") from None


def blocks(path: Path, size: int) -> Iterator[str]:
    with opened(path) as file:
        yield from (_checked(path, block) for block in iter(partial(file.read, size), ""))


def lines(path: Path) -> Iterator[str]:
    with opened(path) as file:
        for line in iter(partial(file.readline, limits.RECORD_CHARACTERS + 1), ""):
            limits.check(len(line), limits.RECORD_CHARACTERS, f"characters in a line of {path}")
            yield _checked(path, line)


def read_config(path: Path) -> dict[str, Any]:
    limits.check_file(path, limits.TEXT_BYTES)
    return _json_object("".join(lines(path)), str(path))


def json_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file, with its line number."""
    numbered = enumerate(lines(path), 1)
    return ((number, _json_object(line, f"Line {number} of {path}")) for number, line in numbered if line.strip())


def csv_rows(path: Path, needed: Sequence[str], hint: str = "") -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with its line number, by `column_key`. The header is the first row that has the `needed` columns."""
    rest = lines(path)
    skipped, delimiter, names = _header(path, rest, [column_key(name) for name in needed], hint)
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_CHARACTERS))
    reader = csv.reader(rest, delimiter=delimiter[0], skipinitialspace=len(delimiter) > 1, strict=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(
                    f"it has more cells than the header; put quotes around text with {delimiter[0]!r} in it"
                )
            if any(map(str.strip, cells)) and list(map(column_key, cells)) != names:
                yield skipped + reader.line_num, dict(zip(names, chain(cells, [""] * len(names)), strict=False))
    except csv.Error as error:
        raise EvokerError(f"Cannot read line {skipped + reader.line_num} of {path}: {error}.") from None


def column_key(name: str) -> str:
    return name.strip().casefold()


def no_column(where: object, name: str, names: Sequence[str], hint: str) -> EvokerError:
    return EvokerError(f"{where} has no column {name!r}; it has {', '.join(map(repr, names))[:300] or 'none'}.{hint}")


def _header(path: Path, rest: Iterator[str], needed: list[str], hint: str) -> tuple[int, str, list[str]]:
    """Its line number, its delimiter with any space that follows it, and its columns."""
    seen: list[list[str]] = []
    for number, line in zip(range(1, _TITLE_ROWS + 2), rest, strict=False):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True))
            seen.append(names := list(map(column_key, cells)))
            if set(needed) <= set(names):
                if twice := [name for name in needed if names.count(name) > 1]:
                    raise EvokerError(f"{path} has two columns named {twice[0]!r}.")
                return number, delimiter + " " * (f"{delimiter} " in line), names
    if not any(seen):
        raise EvokerError(f"{path} is empty.")
    first = max([names for names in seen if names][: len(_DELIMITERS)], key=len)
    raise no_column(path, next(name for name in needed if name not in first), first, hint)


def _json_object(text: str, where: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise EvokerError(f"{where} is not a JSON object: {getattr(error, 'msg', error)}.") from None
    if not isinstance(value, dict):
        raise EvokerError(f"{where} is not a JSON object.")
    return value


def _checked(path: Path, text: str) -> str:
    if "\0" in text:
        raise EvokerError(f"{path} has NUL bytes, as UTF-16 and binary files do; save it as UTF-8 without them.")
    return text
