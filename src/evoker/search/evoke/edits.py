"""Single edits to a prompt, and several at once."""

from collections.abc import Iterable
from typing import NamedTuple

from evoker.engine import Splice
from evoker.model import Ids

DELETE, SWAP, INSERT = -1, 0, 1  # each is what it adds to a prompt's length


class Edit(NamedTuple):
    """A change of one token."""

    kind: int
    position: int
    token: int = 0
    cost: float = 0.0  # about how much it raises the prompt's cross-entropy

    @property
    def place(self) -> tuple[int, bool]:
        """Edits at one place rule each other out. Inserts have their own, in the gaps between tokens."""
        return self.position, self.kind != INSERT

    def applied(self, prompt: Ids) -> Ids:
        return Splice(prompt, self.position, self.token, self.kind).prompt


def signature(prompt: Ids, kind: int, position: int, token: int) -> int:
    """Names an edit by the token after it, so that it is still known once the prompt shifts."""
    following = position + (kind != INSERT)
    return hash((kind, token, prompt[following : following + 1]))  # a number, which the collector need not walk


def edited(prompt: Ids, edits: Iterable[Edit], length: int) -> Ids:
    """The prompt with all the edits. If it grows past `length`, it loses its front."""
    for edit in sorted(edits, key=lambda edit: edit.place, reverse=True):  # so that none moves one still to come
        prompt = edit.applied(prompt)
    return prompt[-length:]
