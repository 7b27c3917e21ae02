"""`visualize`: prompts that make a latent fire."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from evoker import limits
from evoker.engine import hardware, runtime_of
from evoker.errors import EvokerError
from evoker.latents import Latent, Objective
from evoker.latents.addresses import page_url
from evoker.model.precision import name_of
from evoker.options import Constraints, Searching, VisualizeOptions
from evoker.results import Results
from evoker.results.prompts import Visualization
from evoker.runs.gathering import collect, resuming, saved_latents
from evoker.runs.work import Work
from evoker.search import Driver, Found, PromptTemplate, find_method
from evoker.verbs.arguments import as_objectives
from evoker.verbs.ratios import Ratios
from evoker.verbs.records import RECORDS
from evoker.verbs.signatures import per_latent


@per_latent(VisualizeOptions, Visualization)
def visualize(
    latents: Latent | Objective | Iterable[Latent | Objective], options: VisualizeOptions
) -> Results[Visualization]:
    """Find prompts that make each latent fire, or that maximise each objective.

    Ctrl-C returns the best so far.

    Example:
        result = evoker.visualize(evoker.load("demo")[0], effort="quick", ban=["Jay"])
        print(result.prompts[0].text, result.prompts[0].ratio)
    """
    objectives = as_objectives(latents)
    with resuming(objectives[0].dictionary.model, options.out):
        return collect(Visualizing(objectives, options), options, options)


class Visualizing(Work[Any]):
    records = RECORDS["visualize"]
    revises = True

    def __init__(self, objectives: list[Objective], options: VisualizeOptions) -> None:
        limits.check(len(objectives), limits.SEARCHED_LATENTS, "latents to search in one call")
        self.objectives = objectives
        self.source = objectives[0].dictionary
        self.sources = list(dict.fromkeys(latent.dictionary for latent in objectives[0].latents))
        self.latents = list(map(_label, objectives))
        self.searching = options.only(Searching)
        self.constraints = options.only(Constraints)
        self.method = find_method(options.method, options.method_settings)
        self._saved = saved_latents(options.out)
        _ = self.template, self.ratios  # whatever is wrong with these is said before the long work

    @cached_property
    def template(self) -> PromptTemplate:
        length = self.constraints.length or self.method.default_length
        return PromptTemplate(self.constraints.but(length=length), self.source)

    @cached_property
    def ratios(self) -> Ratios:
        is_plain = self.objectives[0].name == "maximise"
        asked = [objective.latents[0].index for objective in self.objectives] if is_plain else []
        return Ratios(self.source, asked, self._saved)

    @cached_property
    def driver(self) -> Driver:
        return Driver(runtime_of(self.model).engine("search"), self.method, self.template, self.searching)

    def settings(self) -> dict[str, Any]:
        if self.objectives[0].name == "custom":
            raise EvokerError("A run folder tells objectives apart by name; give yours one with name=.")
        names = {"method": self.method.name, "objective": self.objectives[0].name}
        return names | self.searching.to_dict() | self.constraints.to_dict() | self.method.model_dump()

    def compute(self, todo: Sequence[int]) -> Iterator[Visualization]:
        return map(self.record, self.driver.search([self.objectives[i] for i in todo]))

    def chunk(self, on_gpu: bool) -> int:
        return (hardware.GPU_SEARCHES if on_gpu else 4) * self.method.crowd

    def unfinished(self) -> list[Visualization]:
        return list(map(self.record, self.driver.unfinished())) if "driver" in vars(self) else []

    def finish(self, result: Visualization) -> Visualization:
        return self.ratios.added_to(result)

    def is_stale(self, result: Visualization) -> bool:
        return self.ratios.are_stale(result)

    def close(self) -> None:
        self.ratios.close()

    def record(self, found: Found) -> Visualization:
        source = self.source
        latent = _label(found.objective)
        return Visualization(
            latent=latent,
            method=self.method.name,
            search_version=self.method.version,
            prompts=found.prompts,
            objective=found.objective.name,
            source=source.name,
            model=self.model.name,
            site=", ".join(map(str, found.objective.sites)),
            start_token=self.model.tokens.decode(self.template.start) or None,
            dtype=self.model.dtype,
            search_dtype=name_of(self.driver.engine.dtype),
            seed=self.searching.seed,
            candidates=found.candidates,
            seconds=found.seconds,
            interrupted=found.interrupted,
            curve=found.curve,
            trajectory=found.trajectory,
            url=page_url(source.neuronpedia, latent) if source.neuronpedia and isinstance(latent, int) else None,
        )


def _label(objective: Objective) -> int | list[int]:
    indices = [latent.index for latent in objective.latents]
    return indices[0] if len(indices) == 1 else indices
