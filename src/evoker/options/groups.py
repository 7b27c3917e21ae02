"""Options that belong together. Each group is read by one part of Evoker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le

from evoker.errors import EvokerError
from evoker.options.base import Options

MAX_LENGTH = 64
THRESHOLD = 0.8

Count = Annotated[int, Ge(1)]
Effort = Literal["instant", "quick", "normal", "thorough"]
FluencyLevel = Literal["off", "normal", "high", "natural"]


@dataclass(frozen=True, kw_only=True)
class Seeded(Options):
    seed: Annotated[int, Ge(0)] = 0
    """The random seed."""


@dataclass(frozen=True, kw_only=True)
class Searching(Seeded):
    """What every search method takes."""

    prompts: Count = 4
    """The most prompts to return for a latent."""
    seconds: Annotated[float, Gt(0)] | None = None
    """Stop each latent's search after this long, and keep its best so far."""
    trajectory: bool = False
    """Record the prompts held at each step."""


@dataclass(frozen=True, kw_only=True)
class Chatting(Options):
    chat: bool = False
    """Put the text in the model's chat template, as the user's turn."""
    system: str | None = None
    """The chat's system prompt. By default it is the template's own, if it has one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.system is not None and not self.chat:
            raise EvokerError("--system goes with --chat.")


@dataclass(frozen=True, kw_only=True)
class Constraints(Chatting):
    """Which prompts a search may return."""

    length: Annotated[int, Ge(1), Le(MAX_LENGTH)] | None = None
    """The most free tokens in a prompt: 10, unless the method has a range of its own."""
    before: str = ""
    """Fixed text before the free tokens."""
    after: str = ""
    """Fixed text after them. The latent is read at its end."""
    read: Literal["last", "reply"] | None = None
    """In a chat, read the latent at the prompt's last token, or where the reply begins, which is the default."""
    start: tuple[str, ...] | str = ()
    """Prompts to start from."""
    ban: tuple[str, ...] | str = ()
    """Words or tokens that may not appear, in any case or spacing; or a regular expression, as in re:[0-9]."""
    ascii: bool = False
    """Use printable ASCII and white space only."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.read == "reply" and not self.chat:
            raise EvokerError("--read reply goes with --chat.")
        for name in ("start", "ban"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, (getattr(self, name),))


@dataclass(frozen=True, kw_only=True)
class Intervention(Seeded):
    """What is written to the model."""

    strength: float | None = None
    """The length of the vector that is written. By default it follows the site's median norm."""
    noise: Annotated[float, Ge(0)] | None = None
    """The standard deviation of the noise on each coordinate. By default it follows the strength."""


@dataclass(frozen=True, kw_only=True)
class Scan(Intervention):
    prompts: Path | str | tuple[str, ...] | None = None
    """Prompts to intervene on, or a text file with one a line. By default they are the paper's."""
    samples: Annotated[int, Ge(1), Le(100_000)] | None = None
    """Estimate effects from this many sampled tokens a prompt, as the paper does. By default they are exact."""
    similarity: Annotated[float, Ge(-1), Le(1)] = 0.5
    """Tokens whose whitened embeddings have a cosine above this join a cluster."""


@dataclass(frozen=True, kw_only=True)
class Steer(Intervention):
    mode: Literal["replace", "add"] = "replace"
    """Put the vector in place of the site's tensor, as the paper does, or add it. Adding has no noise by default."""
    every_step: bool = False
    """Intervene at every new token too. With no strength, a quarter of the site's median norm is added."""
    tokens: Count = 24
    """The most tokens to generate."""
    temperature: Annotated[float, Ge(0)] = 0.0
    """0 is greedy. Above it, both continuations are sampled with the same random draws."""


@dataclass(frozen=True, kw_only=True)
class CorpusPart(Options):
    """Which of a corpus's text is read."""

    column: str = "text"
    """The corpus's column or field that has the text."""
    tokens: Count | None = None
    """Read this many of its tokens. By default files are read whole, and a data set on the hub to 5,000,000."""
    split: str = "train"
    """The split of a data set that has several."""
    quoted: bool | None = None
    """Whether quotes in a CSV or TSV file enclose cells, or are part of the text. By default the file shows which."""


@dataclass(frozen=True, kw_only=True)
class Reading(CorpusPart):
    """How examples are found in a corpus."""

    context: Annotated[int, Ge(2)] = 128
    """Tokens that the model reads at a time, the start token included."""
    top: Annotated[int, Ge(1), Le(1000)] = 15
    """Examples to keep for each latent."""


@dataclass(frozen=True, kw_only=True)
class Spread(Options):
    """Where work runs. It changes no result, so a run may resume elsewhere."""

    workers: Annotated[int, Ge(1), Le(4096)] | None = None
    """Share the latents among this many Ray workers, each with its own copy of the model."""
    ray_address: str | None = None
    """A Ray cluster to join, in place of starting a local one."""


@dataclass(frozen=True, kw_only=True)
class Saving(Options):
    """Where results go as they finish."""

    out: Path | str | None = None
    """A run folder. Each result is saved there as it finishes, and the same call resumes."""
    on_result: Callable[[Any], object] | None = None
    """Is called with each result, in order, as soon as it is known."""
