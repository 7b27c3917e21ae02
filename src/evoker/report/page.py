"""Results as self-contained HTML, for files and notebooks."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from evoker.effects import Effect
from evoker.errors import EvokerError
from evoker.report import wording
from evoker.results import Result, Results, to_html

_NOTEBOOK_LIMIT = 50


def write_page(results: Result | Sequence[Result], path: str | Path) -> Path:
    """Write one HTML file that needs no server, script or network."""
    path = Path(path).expanduser()
    page = _render("page.html", [results] if isinstance(results, Result) else results)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise EvokerError(f"Cannot write {path}: {error.strerror}.") from None
    return path


@to_html.register
def _one(result: Result) -> str:
    return _render("results.html", [result])


@to_html.register(Results)
def _many(results: Results[Result]) -> str:
    shown = sorted(results, key=lambda result: -result.ace if isinstance(result, Effect) else 0)[:_NOTEBOOK_LIMIT]
    return _render("results.html", shown, more=len(results) - len(shown))


def _render(template: str, results: Sequence[Result], more: int = 0) -> str:
    kind = type(results[0]).__name__ if results else None
    return _environment().get_template(template).render(results=results, kind=kind, more=more)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("evoker.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["words"] = wording
    environment.filters |= {"visible": wording.visible, "lone": wording.lone}
    return environment
