"""One type for dataset examples, and the check that they describe this model and latent."""

from dataclasses import dataclass, field, replace

from evoker.latents import Latent

TOLERANCE = 0.05  # of the peak: room for 16-bit passes, far less than another scale or layer gives


@dataclass(frozen=True)
class Example:
    token_ids: list[int]  # without the start token
    values: list[float]
    start: int = 0  # tokens cut off the front; only an uncut example can be replayed
    tokens: list[str] = field(default_factory=list)

    @property
    def peak(self) -> float:
        return max(self.values, default=0.0)


@dataclass(frozen=True)
class Evidence:
    """A latent's examples, best first."""

    latent: int
    examples: list[Example]
    density: float | None = None
    corpus: str | None = None

    @property
    def top(self) -> float | None:
        """The highest activation, if the latent ever fired."""
        peak = max((example.peak for example in self.examples), default=0.0)
        return peak if peak > 0 else None


def replay(latent: Latent, example: Example) -> Example:
    """An uncut example with the activations that this model gives it."""
    source = latent.dictionary
    (hidden,) = source.model.read((*source.start, *example.token_ids), [source.site])
    return replace(example, values=latent.activation(hidden)[len(source.start) :].tolist())


def agrees(stored: Example, replayed: Example) -> bool:
    at = stored.values.index(stored.peak)
    return abs(replayed.values[at] - stored.peak) <= TOLERANCE * stored.peak
