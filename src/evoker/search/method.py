"""What a search method is."""

from abc import abstractmethod

from evoker.engine import Engine, Steps
from evoker.latents import Objective
from evoker.model import Ids
from evoker.search.selection import varied
from evoker.search.state import Search
from evoker.settings import Settings


class Method(Settings):
    """A method's fields are its settings. It is written for one objective and knows nothing of batching."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def prepare(self, engine: Engine, objective: Objective) -> object:
        """Work that all searches at the objective's sites share; they find it in `Search.shared`."""
        return None

    @abstractmethod
    def run(self, search: Search) -> Steps[None]:
        """Propose, score and select, calling `search.record` after each step."""

    def finalists(self, search: Search, count: int) -> list[Ids]:
        """The prompts to report, whether or not `run` reached its end."""
        return varied(search.best(search.kept, len(search.kept)), count)
