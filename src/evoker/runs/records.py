"""What the verbs return. Run folders store these fields, so changing one changes the format."""

from dataclasses import dataclass

from evoker.effects import Effect
from evoker.evidence import Example
from evoker.results import Result
from evoker.search.anatomy import Anatomy
from evoker.search.measure import Prompt
from evoker.search.state import Step


@dataclass(frozen=True)
class Visualization(Result):
    latent: int | list[int]  # a list for an objective of several latents
    method: str
    prompts: list[Prompt]  # best first
    objective: str
    source: str
    model: str
    site: str
    start_token: str | None  # read before every prompt, and not part of its text
    dtype: str  # of the reported figures
    search_dtype: str
    seed: int
    candidates: int
    seconds: float
    interrupted: bool
    top_example: float | None  # the activation that ratios divide by
    corpus: str | None
    trajectory: list[Step]


@dataclass(frozen=True)
class Explanation(Visualization):
    anatomy: Anatomy | None  # of the best prompt; None after Ctrl-C
    effect: Effect
    examples: list[Example]
    density: float | None


@dataclass(frozen=True)
class Scores(Result):
    """A latent's activation on each token of a text."""

    latent: int
    text: str
    token_ids: list[int]
    tokens: list[str]
    values: list[float]
    pre_activations: list[float]
    activation: float  # at the last token
    start_token: str | None
    dtype: str


STORED: dict[str, type[Result]] = {"visualize": Visualization, "explain": Explanation, "scan": Effect}
