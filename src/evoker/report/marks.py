"""The marks that a page has very many of, made here because a template's loops are several times slower."""

from collections.abc import Sequence
from functools import lru_cache

from markupsafe import Markup, escape

from evoker.report.wording import around_peak, characters, lone, shade, visible
from evoker.results.examples import Example
from evoker.results.prompts import Point

_CONTEXT = 24, 6  # tokens shown before and after an example's peak


def shaded(tokens: Sequence[str], values: Sequence[float], scale: float) -> Markup:
    """One run of text, so that right-to-left words keep their order and letters their joins across tokens."""
    spans = (_span(text, [values[i] for i in parts], scale) for text, parts in characters(tokens))
    return Markup(f'<bdi class="text" dir="ltr">{"".join(spans)}</bdi>')


def numbered(tokens: Sequence[str], values: Sequence[float], scale: float) -> Markup:
    """Each token with its value under it."""
    pairs = []
    for text, parts in characters(tokens):
        own = [values[i] for i in parts]
        level = shade(max(own), scale)
        token = f'<bdi class="text" style="--shade:{level:.2f}">{_escaped(text)[0]}</bdi>'
        pairs.append(f"<span>{token}<small>{_listed(own, 2)}</small></span>")
    return Markup(f'<span class="numbered">{"".join(pairs)}</span>')


def excerpt(example: Example, scale: float) -> Markup:
    near = around_peak(example, *_CONTEXT)
    return "…" * bool(example.start or near.start) + shaded(example.tokens[near], example.values[near], scale)


def curve(points: Sequence[Point], top: float | None) -> dict[str, str | float | None]:
    """A step line through the points in a box of 100 by 100, and the top example's height in it."""
    values = [point.best for point in points] + ([top] if top else [])
    low, span = min(0.0, *values), max(0.0, *values) - min(0.0, *values) or 1.0

    def height(value: float) -> float:
        return round(98 - 96 * (value - low) / span, 1)

    steps = "".join(f"H{100 * p.candidates / (points[-1].candidates or 1):.1f}V{height(p.best)}" for p in points)
    return {"path": f"M0 {height(points[0].best)}{steps}", "top": height(top) if top else None}


def _span(text: str, values: list[float], scale: float) -> str:
    if not any(values):
        return _silent_span(text, len(values))
    name, shown = _escaped(text)
    level = shade(max(values), scale)
    style = f' style="--shade:{level:.2f}"' if level else ""
    return f'<span{style} data-value="{_listed(values, 2)}" title="{name}: {_listed(values, 3)}">{shown}</span>'


@lru_cache(2**16)  # most tokens of most texts are silent
def _silent_span(text: str, tokens: int) -> str:
    name, shown = _escaped(text)
    return f'<span title="{name}: {_listed([0.0] * tokens, 3)}">{shown}</span>'


def _listed(values: list[float], decimals: int) -> str:
    return ", ".join(f"{value:.{decimals}f}" for value in values)


@lru_cache(2**16)
def _escaped(token: str) -> tuple[str, str]:
    return str(escape(lone(token))), str(escape(visible(token) if token.strip(" ") else lone(token)))
