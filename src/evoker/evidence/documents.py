"""The documents in a corpus's files and records. A document comes in pieces, so that it can be of any size."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evoker import limits, textfiles
from evoker.errors import EvokerError, first_line
from evoker.textfiles import column_key, no_column

Document = Iterable[str]

TEXT = (".txt", ".text", ".md", ".rst", ".raw", ".tokens")
RECORDS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_PIECE = 2**16  # characters tokenised at a time
_HINT = " Name the one with the text (--column)."
_LAST_WORD = re.compile(r"(?s:.*)\S( )\S")


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def in_file(path: Path, column: str) -> Iterator[Document]:
    """A text file is one document; so is each record of the other kinds."""
    kind = suffix(path)
    if kind not in RECORDS:
        yield _pieces(textfiles.blocks(path, _PIECE), ending="\r\n ")  # how a file ends is up to its editor
    elif kind == ".parquet":
        yield from in_records(enumerate(_parquet_rows(path, column), 1), column, path)
    elif kind in (".csv", ".tsv"):
        yield from in_records(textfiles.csv_rows(path, [column], _HINT), column, path)
    else:
        yield from in_records(_json_rows(path), column, path)


def in_records(records: Iterable[tuple[int, Any]], column: str, where: object) -> Iterator[Document]:
    for number, record in records:
        text = record[_column(record, column, f"Row {number} of {where}")] if isinstance(record, Mapping) else record
        if text is not None and not isinstance(text, str):
            raise EvokerError(f"Row {number} of {where} has {type(text).__name__}, not text, in its column {column!r}.")
        if text and not text.isspace():
            yield _pieces(text[i : i + _PIECE] for i in range(0, len(text), _PIECE))


def on_hub(name: str, split: str, column: str) -> Iterator[Document]:
    """`name` is OWNER/NAME or OWNER/NAME:CONFIG. It is streamed, not downloaded."""
    from unittest.mock import patch

    import datasets

    path, _, config = name.partition(":")
    try:
        with patch.object(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False):
            rows = datasets.load_dataset(path, config or None, split=split, streaming=True)
        yield from in_records(enumerate(rows, 1), column, name)
    except EvokerError:
        raise
    except Exception as error:  # its readers raise whatever their own libraries do
        raise EvokerError(f"{name} is not a file, and the hub's data set cannot be read: {first_line(error)}") from None


def _pieces(blocks: Iterable[str], ending: str = "") -> Iterator[str]:
    """The same text, cut before a space between words, where tokenisers cut too."""
    rest = ""
    for block in blocks:
        if len(rest) >= _PIECE:
            cut = match.start(1) if (match := _LAST_WORD.match(rest)) else len(rest)
            yield rest[:cut]
            rest = rest[cut:]
        rest += block
    yield rest.rstrip(ending)


def _column(names: Iterable[str], column: str, where: object) -> str:
    matches = [name for name in names if column_key(name) == column_key(column)]
    if not matches:
        raise no_column(where, column, list(names), _HINT)
    return column if column in matches else matches[0]


def _json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    if not next(textfiles.blocks(path, 256), "").lstrip().startswith("["):
        return textfiles.json_rows(path)
    text = next(textfiles.blocks(path, limits.RECORD_CHARACTERS + 1))
    limits.check(len(text), limits.RECORD_CHARACTERS, f"characters in the JSON array {path} (JSON Lines has no limit)")
    try:
        return enumerate(json.loads(text), 1)
    except (ValueError, RecursionError) as error:
        raise EvokerError(f"{path} is neither JSON Lines of objects nor a JSON array: {error}.") from None


def _parquet_rows(path: Path, column: str) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(256, columns=[_column(file.schema_arrow.names, column, path)]):
                yield from batch.to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise EvokerError(f"Cannot read {path}: {first_line(error)}") from None
