"""The options of `elicit`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from evoker.errors import EvokerError
from evoker.options.groups import Constraints, Effort, Searching
from evoker.options.verbs import ModelOptions


@dataclass(frozen=True)
class ElicitOptions(Constraints, Searching, ModelOptions):
    model: str | Any = None
    """A hub id or a folder. In Python, also a model or latents on one."""
    _: KW_ONLY
    over: str | None = field(default=None, metadata={"metavar": "TEXT"})
    """A rival text. Prompts then make the model prefer the first to it, by as much as they can."""
    method: str | Any = "evoke"
    """The search method, as in visualize. In Python, also a Method."""
    effort: Effort | None = None
    """How long evoke searches. By default it is normal."""
    fluency: Literal["off", "normal", "high"] | None = None
    """How much evoke cares that prompts read well. By default it is normal."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The method's own settings, which `evoker methods` lists. Each can be given as a keyword."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None:
            raise EvokerError("Say which model should say it (--model).")

    @property
    def method_settings(self) -> dict[str, Any]:
        levels = {"effort": self.effort, "fluency": self.fluency}
        return {name: level for name, level in levels.items() if level} | dict(self.settings)
