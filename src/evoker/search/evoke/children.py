"""Which of a climber's screened edits are worth an exact score, alone and together."""

from itertools import islice

from evoker.model import Ids
from evoker.search.evoke.edits import INSERT, Edit, edited
from evoker.search.evoke.survey import Gains
from evoker.search.state import Search

Family = dict[Ids, list[Edit]]  # a climber's children, with the edits that made each

_MERGES = 1, 2, 4  # how many of the best edits are tried together
_LOOKED_AT = 24  # edits, beyond those checked; the rest are not even tokenised


class Breeder:
    """Makes one prompt's children. An edit's promise is its estimated gain, less `weight` times its cost."""

    def __init__(self, search: Search, prompt: Ids, gains: Gains, deletions: Gains, weight: float) -> None:
        self._search = search
        self._template = search.template
        self._prompt = prompt
        self._promise = {edit: gain - weight * edit.cost for edit, gain in (gains | deletions).items()}
        self._expendable = sorted(deletions, key=self._promise.__getitem__, reverse=True)
        if deletions and len(prompt) == search.template.length:
            self._charge_inserts(self._promise[self._expendable[0]])
        self._ranked = sorted(self._promise, key=self._promise.__getitem__, reverse=True)

    @property
    def helpful(self) -> list[Edit]:
        return [edit for edit in self._ranked[:_LOOKED_AT] if self._promise[edit] > 0]

    def family(self, checks: int) -> Family:
        """The best `checks` edits alone. Then the best two together, and the best four."""
        singles = (self._child([edit]) for edit in self._ranked[: checks + _LOOKED_AT])
        family = dict(islice((single for single in singles if self._search.is_worth_scoring(single[0])), checks))
        chosen: list[Edit] = []
        for edit in self.helpful:
            if len(chosen) == _MERGES[-1]:
                break
            if all(edit.place != other.place for other in chosen) and self._is_legal([*chosen, edit]):
                chosen.append(edit)
        return family | dict(self._child(chosen[:size]) for size in _MERGES if chosen)

    def _charge_inserts(self, promise_of_deletion: float) -> None:
        for edit in self._promise:
            if edit.kind == INSERT:
                self._promise[edit] += promise_of_deletion

    def _is_legal(self, edits: list[Edit]) -> bool:
        child, _ = self._child(edits)
        return self._template.legal(child)

    def _child(self, edits: list[Edit]) -> tuple[Ids, list[Edit]]:
        """Inserts into a full prompt push out the tokens that do least."""
        length = self._template.length
        excess = len(self._prompt) + sum(edit.kind for edit in edits) - length
        if excess > 0:
            taken = {edit.place for edit in edits}
            edits = edits + [edit for edit in self._expendable if edit.place not in taken][:excess]
        return edited(self._prompt, edits, length), edits
