"""The commands that run the papers' experiments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evoker
from evoker.cli.options import Loading, Noise, Prompts, Samples, Seed, given, numbers
from evoker.cli.output import show, tell, working
from evoker.errors import EvokerError

Folder = Annotated[Path, Option(metavar="FOLDER", help="Where the tables and figures go.")]


def generation(
    sources: Annotated[list[str], Argument(metavar="SOURCE...")],
    *,
    out: Folder,
    latents: Annotated[str | None, Option(help="Which latents of each source. [default: all]")] = None,
    strengths: Annotated[
        str | None, Option(help="Such as 100,200,300. [default: 0.5, 1 and 1.5 times the usual]")
    ] = None,
    thresholds: Annotated[str, Option()] = "0.7,0.8,0.9",
    noise: Noise = None,
    prompts: Prompts = None,
    samples: Samples = None,
    seed: Seed = 0,
    loading: Loading,
) -> None:
    """Count and validate generation features, beside the logit lens: Tables 1-2 and Figures 2-3.

    Example: evoker study generation demo --strengths 200 --noise 1 --out study
    """
    from evoker.report.studies import write_generation_study
    from evoker.studies.generation import generation_study, pooled

    levels, cuts = numbers("--strengths", strengths), numbers("--thresholds", thresholds) or []
    _claim(out, "generation.csv")
    with working():
        each = (loading.latents(source, latents) for source in sources)
        rows = generation_study(each, levels, cuts, **given(noise=noise, prompts=prompts, samples=samples, seed=seed))
    for analysis in dict.fromkeys(row.analysis for row in rows):
        show(f"\n[bold]{analysis}[/bold]")
        _show([{key.removeprefix(f"{analysis} "): x for key, x in line.items()} for line in pooled(rows, [analysis])])
    tell(f"Wrote {', '.join(map(str, write_generation_study(rows, out)))}")


def categories(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders made by `evoker scan --out`.")],
    chat: Annotated[str, Option(help="The chat model: a hub id or folder, or its name at the endpoint.")],
    out: Folder,
    endpoint: Annotated[str | None, Option(help="An OpenAI-compatible base URL; its key is EVOKER_API_KEY.")] = None,
    threshold: Annotated[float, Option(min=0, max=1, help="The effect that makes a generation feature.")] = 0.8,
) -> None:
    """Sort the tokens of generation features into the paper's six categories: Tables 3 and 5-10.

    Example: evoker study categories my-scan --chat Qwen/Qwen2.5-7B-Instruct --out study
    """
    from evoker.report.studies import write_categories
    from evoker.studies import EndpointChat, LocalChat
    from evoker.studies.categories import categorise, summary

    effects = [effect for run in runs for effect in _scan_results(run)]
    _claim(out, "categories.csv")
    with working():
        labelled = categorise(effects, EndpointChat(endpoint, chat) if endpoint else LocalChat(chat), threshold)
    _show(summary(labelled))
    tell(f"Words are model-labelled by {chat}. Wrote {', '.join(map(str, write_categories(labelled, out)))}")


def _scan_results(folder: Path) -> Any:
    run = evoker.load_run(folder)
    if run.manifest["command"] != "scan":
        raise EvokerError(f"{folder} holds a run of {run.manifest['command']}, not a scan.")
    return run.results


def _claim(folder: Path, table: str) -> None:
    """Before the long work, make sure that its results can be written and would replace none."""
    from evoker.report.studies import writing

    with writing(folder):
        if (folder / table).exists():
            raise EvokerError(f"{folder} already has this study's results; choose a new folder.")


def _show(lines: Sequence[Mapping[str, Any]]) -> None:
    from rich.text import Text

    from evoker.report.terminal import table
    from evoker.report.wording import visible

    def cell(value: Any) -> Text:
        return Text("-" if value is None else f"{value:.3g}" if isinstance(value, float) else visible(str(value)))

    headers = ["<" * isinstance(value, str) + key for key, value in lines[0].items()]
    show(table(headers, ([cell(value) for value in line.values()] for line in lines)))
