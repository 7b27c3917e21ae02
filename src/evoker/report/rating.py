"""The page on which people rate prompts."""

from collections.abc import Sequence
from pathlib import Path

import xxhash

from evoker.report.html import write_html
from evoker.studies.sheet import SCALE, Task


def write_rating_page(sheet: Sequence[Task], path: str | Path) -> Path:
    """It holds nothing that tells a prompt's method or activation."""
    name = xxhash.xxh3_64_hexdigest(" ".join(sorted(item.id for task in sheet for item in task.items)).encode())
    return write_html(path, "rate.html", ["rate.js"], sheet=sheet, name=name, scale=SCALE)
