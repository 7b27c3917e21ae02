"""What a search method is."""

from abc import abstractmethod
from typing import ClassVar

from evoker.engine import Engine, Steps
from evoker.latents import Objective
from evoker.model import Ids
from evoker.results.prompts import Prompt
from evoker.search.selection import varied
from evoker.search.state import Search
from evoker.settings import Settings


class Method(Settings):
    """A method's fields are its settings. It is written for one objective, with no batching."""

    # Raise it when the same settings come to mean another search. It is stored with each result
    # and not with the run, so that a run still resumes.
    version: ClassVar[int] = 1

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def default_length(self) -> int | None:
        """The most free tokens when the user does not say, if it is not the usual number."""
        return None

    @property
    def crowd(self) -> int:
        """How many times the usual number of searches run side by side. A light method needs more to fill a pass."""
        return 1

    @property
    def is_hurried(self) -> bool:
        """Is the search so short that a plain pass for each prompt by itself would take longer?"""
        return False

    def defaults(self) -> dict[str, object]:
        """Each setting's value in effect, with those that follow from others worked out."""
        return self.model_dump()

    def prepare(self, engine: Engine, objective: Objective) -> object:
        """Work that all searches at the objective's sites share, as `Search.shared`."""
        return None

    @abstractmethod
    def run(self, search: Search) -> Steps[None]:
        """Propose, score and select, calling `search.record` after each step."""

    def finalists(self, search: Search, count: int) -> list[Ids]:
        """The prompts to report, whether or not `run` reached its end."""
        return varied(search.ranked(search.kept), count)

    def reported(self, finalists: list[Prompt]) -> list[Prompt]:
        """The last word on the finalists, which have been measured exactly and come best first."""
        return finalists
