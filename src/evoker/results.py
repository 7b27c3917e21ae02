"""What every result can do. `evoker.report` registers how each kind is drawn."""

from collections.abc import Iterable
from functools import singledispatch
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python


@singledispatch
def to_html(result: object) -> str | None:
    return None


class Result:
    """Base of the dataclasses that the verbs return."""

    latent: Any

    def to_dict(self) -> dict[str, Any]:
        """The same fields as a line of `--json`."""
        return to_jsonable_python(self)

    def _repr_html_(self) -> str | None:
        return to_html(self)


R = TypeVar("R", bound=Result)


class Results(list[R]):
    """Results in the order asked for. After Ctrl-C, those there were, with `interrupted` set."""

    def __init__(self, results: Iterable[R] = (), interrupted: bool = False) -> None:
        super().__init__(results)
        self.interrupted = interrupted

    def _repr_html_(self) -> str | None:
        return to_html(self)
