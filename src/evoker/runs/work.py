"""What a command has to do for its latents, apart from where it runs and where its results go."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Generic

from evoker.latents import Dictionary
from evoker.results import R


class Work(ABC, Generic[R]):
    """It can be sent to a worker. Cached properties stay behind, and are made again where they are needed."""

    command: str
    sources: Sequence[Dictionary]
    latents: Sequence[int | list[int]]  # the `latent` of each result, in order

    @abstractmethod
    def settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def compute(self, todo: Sequence[int]) -> Iterable[R]:
        """Given places in `latents`, their results in any order."""

    def chunk(self, on_gpu: bool) -> int:
        """Latents that a worker takes at a time: enough to fill its passes, and little to lose."""
        return 1024 if on_gpu else 64

    def finish(self, result: R) -> R:
        """The part that needs the user's own files and keys, and so is never a worker's."""
        return result

    def unfinished(self) -> list[R]:
        """What there is to show for the latents that Ctrl-C cut short."""
        return []

    def manifest(self) -> dict[str, Any]:
        """Names are for people. Identity is by content, so a moved folder resumes and edited weights do not."""
        source, model = self.sources[0], self.sources[0].model
        identity = {
            "model_weights": model.fingerprint(),
            "dtype": model.dtype,
            "source_weights": [source.fingerprint() for source in self.sources],
        }
        names = {
            "source": source.name,
            "model": model.name,
            "site": str(source.site),
            "neuronpedia": source.neuronpedia,
        }
        return {"command": self.command, **names, "identity": identity, "settings": self.settings()}

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}
