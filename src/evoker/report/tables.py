"""Tables as files."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evoker.report.wording import visible


def write_csv(rows: Sequence[Mapping[str, Any]], path: Path) -> Path:
    """With a byte order mark, without which Excel misreads UTF-8."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([*map(list, rows[:1]), *(map(_cell, row.values()) for row in rows)])
    return path


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@", "'")) + visible(value)
