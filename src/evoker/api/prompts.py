"""What makes a latent fire: `visualize`, `explain` and `score`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from evoker.api.arguments import as_latents, as_objectives, indices, like, take
from evoker.effects import Scan, Scanner
from evoker.engine import Engine, complete
from evoker.errors import EvokerError
from evoker.evidence import Evidence, StoredExamples
from evoker.latents import Latent, Objective
from evoker.results import Results
from evoker.runs import Explanation, Scores, Visualization
from evoker.runs.collect import Work, collect
from evoker.search import Constraints, Driver, Found, Frame, Method, Options, Search, dissect, find_method

_EXAMPLES = 5


@torch.inference_mode(False)
def visualize(
    latents: Latent | Objective | Iterable[Latent | Objective],
    method: str | Method = "evoke",
    *,
    out: str | Path | None = None,
    on_result: Callable[[Visualization], None] | None = None,
    **settings: Any,
) -> Any:
    """Find prompts that make each latent fire, or that maximise each objective.

    `settings` are any of `Options`, `Constraints` and the method's own. With `out`, each result is saved
    as it finishes and the same call resumes. Ctrl-C returns the best so far.
    """
    return like(latents, _Visualizer(as_objectives(latents), method, settings).collect(out, on_result))


@torch.inference_mode(False)
def explain(
    latents: Latent | Iterable[Latent],
    method: str | Method = "evoke",
    *,
    strength: float | None = None,
    noise: float | None = None,
    out: str | Path | None = None,
    on_result: Callable[[Explanation], None] | None = None,
    **settings: Any,
) -> Any:
    """`visualize`, with why the best prompt fires, dataset examples, and what the latent makes the model say.

    Someone is waiting for it, so its effort is quick unless told otherwise.
    """
    if method == "evoke":
        settings.setdefault("effort", "quick")
    scan = Scan(strength=strength, noise=noise, seed=settings.get("seed", 0))
    return like(latents, _Explainer(as_objectives(as_latents(latents)), method, settings, scan).collect(out, on_result))


def score(latents: Latent | Iterable[Latent], text: str) -> Any:
    """Each token's activation on `text`, from one plain forward pass."""
    chosen = as_latents(latents)
    source, model = chosen.dictionary, chosen.dictionary.model
    whole, skip = source.tokenise(text), len(source.start)
    if len(whole) == skip:
        raise EvokerError("The text is empty.")
    model.check_fits(len(whole), "The text")
    hidden, ids = model.read(whole, [source.site])[0][skip:], whole[skip:]
    pre = source.encoder.pre_activation(hidden, list(chosen.indices)).T.tolist()
    values = (source.encoder.activation(hidden, list(chosen.indices)) + 0.0).T.tolist()
    pieces, start = model.tokens.pieces(ids), model.tokens.decode(source.start) or None
    rows = zip(chosen.indices, values, pre, strict=True)
    return like(
        latents, Results(Scores(i, text, list(ids), pieces, v, p, v[-1], start, model.dtype) for i, v, p in rows)
    )


class _Visualizer:
    command = "visualize"

    def __init__(self, objectives: list[Objective], method: str | Method, settings: dict[str, Any]) -> None:
        self.objectives, self.source = objectives, objectives[0].dictionary
        self.options, constraints = take(Options, settings), take(Constraints, settings)
        self.method = find_method(method, settings)
        self.frame = Frame(constraints, self.source)
        self.examples = StoredExamples(self.source)
        self.driver = Driver(Engine(self.source.model), self.method, self.frame, self.options)

    def collect(self, out: str | Path | None, on_result: Callable[[Any], None] | None) -> Results[Any]:
        first = self.objectives[0]
        if out and first.name == "custom":
            raise EvokerError("A run folder tells objectives apart by name; give yours one with name=.")
        work = Work(
            command=self.command,
            sources=list(dict.fromkeys(latent.dictionary for latent in first.latents)),
            settings=self.settings(),
            latents=[_label(objective) for objective in self.objectives],
            compute=lambda todo: map(self.record, self.driver.search([self.objectives[i] for i in todo])),
            unfinished=lambda: [self.record(found) for found in self.driver.unfinished()],
        )
        return collect(work, out, on_result)

    def settings(self) -> dict[str, Any]:
        names = {"method": self.method.name, "objective": self.objectives[0].name}
        return names | self.options.model_dump() | self.frame.constraints.model_dump() | self.method.model_dump()

    def record(self, found: Found) -> Visualization:
        is_plain = found.objective.name == "maximise"
        return self.visualization(found, self.examples.best(found.objective.latents[0].index, 1) if is_plain else None)

    def visualization(self, found: Found, evidence: Evidence | None) -> Visualization:
        model, objective = self.source.model, found.objective
        top = evidence.top if evidence else None
        return Visualization(
            latent=_label(objective),
            method=self.method.name,
            prompts=[replace(prompt, ratio=prompt.activation / top if top else None) for prompt in found.prompts],
            objective=objective.name,
            source=self.source.name,
            model=model.name,
            site=", ".join(map(str, objective.sites)),
            start_token=model.tokens.decode(self.frame.start) or None,
            dtype=model.dtype,
            search_dtype=str(self.driver.engine.dtype).removeprefix("torch."),
            seed=self.options.seed,
            candidates=found.candidates,
            seconds=found.seconds,
            interrupted=found.interrupted,
            top_example=top,
            corpus=evidence.corpus if evidence else None,
            trajectory=found.trajectory,
        )


class _Explainer(_Visualizer):
    command = "explain"

    def __init__(self, objectives: list[Objective], method: str | Method, settings: dict[str, Any], scan: Scan) -> None:
        super().__init__(objectives, method, settings)
        model, fast = self.source.model, self.driver.engine
        self.exact = fast if fast.dtype == model.network.dtype else Engine(model, model.network.dtype)
        self.scanner = Scanner(self.source, scan, self.exact)

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.scanner.settings.model_dump(include={"strength", "noise"})

    def record(self, found: Found) -> Explanation:
        evidence = self.examples.best(found.objective.latents[0].index, _EXAMPLES)
        base, best = self.visualization(found, evidence), found.prompts[0]
        search = Search(found.objective, self.frame, self.exact, self.options.seed)
        anatomy = None if found.interrupted else complete(self.exact, dissect(search, best))
        (effect,) = self.scanner.effects(indices(found.objective))
        examples, density = (evidence.examples, evidence.density) if evidence else ([], None)
        return Explanation(**vars(base), anatomy=anatomy, effect=effect, examples=examples, density=density)


def _label(objective: Objective) -> int | list[int]:
    return objective.latents[0].index if len(objective.latents) == 1 else list(indices(objective))
