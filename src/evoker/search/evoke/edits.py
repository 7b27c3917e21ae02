"""Single edits to a prompt, and several at once."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from evoker.model import Ids
from evoker.search.proposals import delete, insert, swap

Kind = Literal["swap", "insert", "delete"]


class Edit(NamedTuple):
    kind: Kind
    position: int
    token: int = 0
    cost: float = 0.0  # about how much it raises the prompt's cross-entropy

    def clashes(self, other: "Edit") -> bool:
        return self.position == other.position and "insert" not in (self.kind, other.kind)

    def signature(self, prompt: Ids) -> tuple[Kind, int, Ids]:
        """Names the edit by the token that follows it, so that it is still known after the prompt shifts."""
        return self.kind, self.token, prompt[self.position + (self.kind != "insert") :][:1]


def edited(prompt: Ids, edits: Iterable[Edit], length: int) -> Ids:
    """Edits go in from the right, so that positions stay true. A prompt that grows too long loses its front."""
    for kind, position, token, _ in sorted(edits, key=lambda edit: (-edit.position, edit.kind == "insert")):
        if kind == "delete":
            prompt = delete(prompt, position)
        else:
            prompt = (insert if kind == "insert" else swap)(prompt, position, token)
    return prompt[-length:]
