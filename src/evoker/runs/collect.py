"""Gathering results: skip what a folder already has, save the rest as it comes, and survive Ctrl-C."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from evoker.latents import Dictionary
from evoker.results import R, Results
from evoker.runs.folder import RunWriter, key_of


@dataclass(frozen=True)
class Work(Generic[R]):
    command: str
    sources: Sequence[Dictionary]
    settings: dict[str, Any]
    latents: Sequence[int | list[int]]  # the `latent` of each result, in order
    compute: Callable[[list[int]], Iterable[R]]  # given places in `latents`, their results in any order
    unfinished: Callable[[], list[R]] = field(default=list)

    def manifest(self) -> dict[str, Any]:
        """Names are for people. Identity is by content, so a moved folder resumes and edited weights do not."""
        model = self.sources[0].model
        identity = {
            "model_weights": model.fingerprint(),
            "dtype": model.dtype,
            "source_weights": [source.fingerprint() for source in self.sources],
        }
        names = {"source": self.sources[0].name, "model": model.name, "site": str(self.sources[0].site)}
        return {"command": self.command, **names, "identity": identity, "settings": self.settings}


def collect(work: Work[R], out: str | Path | None, on_result: Callable[[R], None] | None = None) -> Results[R]:
    """`on_result` sees each result once, in order, as soon as those before it are known."""
    keys = [key_of(latent) for latent in work.latents]
    announce = on_result or (lambda _: None)
    with RunWriter(out, work.manifest()) if out else nullcontext() as writer:
        known: dict[tuple[int, ...], R] = dict(writer.finished) if writer else {}
        shown, interrupted = 0, False
        try:
            todo = [i for i, key in enumerate(keys) if key not in known]
            for result in work.compute(todo) if todo else ():
                if writer:
                    writer.add(result)
                known[key_of(result.latent)] = result
                while shown < len(keys) and keys[shown] in known:
                    shown += 1
                    announce(known[keys[shown - 1]])
        except KeyboardInterrupt:
            partial = [result for result in work.unfinished() if key_of(result.latent) not in known]
            if writer:
                writer.keep_unfinished(list(partial))
            known |= {key_of(result.latent): result for result in partial}
            if not known.keys() & keys:
                raise
            interrupted = True
    for key in keys[shown:]:
        if key in known:
            announce(known[key])
    return Results((known[key] for key in keys if key in known), interrupted)
