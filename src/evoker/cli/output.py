"""Results go to standard output; progress and messages go to standard error."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from evoker import progress
from evoker.cli.startup import import_libraries

if TYPE_CHECKING:
    from evoker.results import Result, Results

_LOG_EVERY = 10.0  # seconds between progress lines where there is no terminal


def tell(message: str) -> None:
    print("".join(c if c.isprintable() else " " for c in message), file=sys.stderr)


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _bars.clear()
        tell(record.getMessage())


def show(renderable: Any) -> None:
    from rich.console import Console

    Console(highlight=False).print(renderable)


def printer(as_json: bool) -> Callable[["Result"], None]:
    from evoker.report.sheets import in_terminal

    def write(result: "Result") -> None:
        _bars.clear()
        if as_json:
            print(json.dumps(result.to_dict()), flush=True)
        else:
            show(in_terminal(result))

    return write


def print_all(results: "Results[Any]", as_json: bool) -> None:
    """For results that share one table."""
    write: Callable[[Any], None] = printer(as_json)
    for result in results if as_json else [results]:
        write(result)


def finish(results: "Results[Any]") -> None:
    if results.interrupted:
        tell("Interrupted: these are the results so far.")
        raise typer.Exit(130)


class _Bars:
    """Progress bars on a terminal, and an occasional line elsewhere."""

    def __init__(self) -> None:
        self._display: Any = None
        self._tasks: dict[str, Any] = {}
        self._logged = 0.0

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._logged = time.monotonic()
        try:
            with progress.listening(self._draw if sys.stderr.isatty() else self._log):
                yield
        finally:
            if self._display:
                self._display.stop()
            self._display, self._tasks = None, {}

    def clear(self) -> None:
        """Make way for a result on the same screen. The next report brings the bars back."""
        if self._display and sys.stdout.isatty():
            self._display.stop()

    def _draw(self, task: str, done: float, total: float) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if self._display is None:
            self._display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        if task not in self._tasks:
            self._tasks[task] = self._display.add_task(task)
        self._display.update(self._tasks[task], completed=done, total=total, visible=done < total)
        self._display.start()

    def _log(self, task: str, done: float, total: float) -> None:
        if done < total and time.monotonic() - self._logged >= _LOG_EVERY:
            self._logged = time.monotonic()
            tell(f"{task}: {done / total:.0%}")


_bars = _Bars()
showing_progress = _bars.showing


@contextmanager
def working() -> Iterator[None]:
    """The part of a command that loads a model and uses it."""
    import_libraries()
    with showing_progress():
        yield
