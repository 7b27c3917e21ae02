"""Results as an atlas page, and in notebooks. Both draw the same cards."""

import gzip
import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from evoker import progress
from evoker.effects import Effect
from evoker.report import index
from evoker.report.html import environment, render, write_html
from evoker.results import Result, Results, to_html

_PACK = 64  # cards. The first pack is plain HTML; the rest are compressed, and opened when asked for
_NOTEBOOK_CARDS, _NOTEBOOK_ROWS = 8, 50


def write_page(results: Result | Sequence[Result], path: str | Path) -> Path:
    """Write one HTML file that needs no server or network: a card for each latent, and a table to find them by."""
    results = [results] if isinstance(results, Result) else results
    cards = [_card(result, live=True) for result in results[:_PACK]]
    scripts = ["copy.js", "atlas.js"] if len(results) > 1 else ["copy.js"]
    table = index.table(results) | {"pack": _PACK}
    return write_html(path, "atlas.html", scripts, results=results, cards=cards, packs=_packs(results), index=table)


@to_html.register
def _one(result: Result) -> str:
    return render("notebook.html", cards=[_card(result)])


@to_html.register(Results)
def _many(results: Results[Result]) -> str:
    if len(results) <= _NOTEBOOK_CARDS:
        return render("notebook.html", cards=list(map(_card, results)))
    shown = sorted(results, key=lambda result: -result.ace if isinstance(result, Effect) else 0)[:_NOTEBOOK_ROWS]
    return render("notebook.html", index=index.table(shown), more=len(results) - len(shown))


def _card(result: Result, live: bool = False) -> Markup:
    """A `live` card is on a page of our own, where scripts run and ids are free."""
    cards: Any = environment().get_template("cards.html").module
    return cards.card(result, type(result).__name__, index.anchor(result) if live else None)


def _packs(results: Sequence[Result]) -> Iterator[str]:
    for start in range(_PACK, len(results), _PACK):
        cards = [_card(result, live=True) for result in results[start : start + _PACK]]
        progress.report("Writing the page", start + len(cards), len(results))
        yield b64encode(gzip.compress(json.dumps(cards).encode(), 6, mtime=0)).decode()
