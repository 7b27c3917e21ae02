"""The commands that read a run folder."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import evoker
from evoker.cli.options import Json, Page
from evoker.cli.output import finish, print_all, printer, showing_progress, tell, working
from evoker.errors import EvokerError
from evoker.options import LabelOptions, RunOptions

_OWN = Path("<the run>")

Run = Annotated[Path, Argument(metavar="RUN", help="A folder made with --out.")]
Runs = Annotated[list[Path], Argument(metavar="RUN...", help="Folders made with --out, of one source.")]
Labelling = Annotated[
    Path | None,
    Option(
        metavar="[FILE]",
        help="Show the run's labels; or those of a table with the columns latent and label, or of another run.",
    ),
]


class Report(TyperCommand):
    """Typer has no option whose value may be left out, so a bare --labels is given one here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = [
            f"--labels={_OWN}" if word == "--labels" and following.startswith("--") else word
            for word, following in pairwise([*args, "--"])
        ]
        return super().parse_args(ctx, filled)


def label(run: Run, *, options: LabelOptions, as_json: Json = False) -> None:
    """Have a chat model label a run's latents, and score each label.

    The labels are saved in the run folder, and the same command resumes. `evoker report RUN --labels` shows them.

    Example: evoker label my-run --labeller Qwen/Qwen2.5-7B-Instruct
    """
    with working():
        labels = evoker.label(run, **options.but(on_result=printer(True) if as_json else None).to_dict())
    if not as_json:
        print_all(labels, as_json)
    finish(labels)


def report(runs: Runs, page: Page = None, *, labels: Labelling = None, options: RunOptions) -> None:
    """Write runs as a searchable page.

    It has a table of the latents and a card for each. A source's prompts, scan and examples meet on one card, and the
    page goes to the first run's folder. RUN may also be a study's folder.

    Example: evoker report my-run my-scan
    """
    from evoker.report.html import PAGE

    page = page or runs[0] / PAGE
    with showing_progress():
        if any((run / "study.json").exists() for run in runs):
            from evoker.report.studies import write_study_page

            if labels or len(runs) > 1:
                raise EvokerError("A study has a page to itself, with no other run and no labels.")
            written = write_study_page(evoker.load_study(runs[0]), page)
        else:
            chosen = options.to_dict()
            results = evoker.merge_runs(runs, **chosen) if runs[1:] else evoker.load_run(runs[0], **chosen).results
            written = evoker.write_page(results, page, _own_labels(runs) if labels == _OWN else labels or ())
    tell(f"Page: {written}")


def _own_labels(runs: list[Path]) -> list[Any]:
    """The first run's label of a latent is the one shown."""
    from evoker.runs.labels import LABELS, by_latent

    labelled = [run for run in runs if (run / LABELS).exists()] or runs
    return [label for run in reversed(labelled) for label in by_latent(run).values()]


def export(
    run: Run,
    file: Annotated[Path, Argument(metavar="FILE", help="A .parquet, .csv or .tex file.")],
    *,
    options: RunOptions,
) -> None:
    """Write a run as Parquet, CSV or LaTeX.

    A table has a row for each prompt, example or effect. LaTeX has each card's marked texts.

    Example: evoker export my-run prompts.csv
    """
    if file.exists():
        raise EvokerError(f"{file} already exists; choose a new name.")
    tell(f"Wrote {evoker.export(evoker.load_run(run, **options.to_dict()).results, file)}")
