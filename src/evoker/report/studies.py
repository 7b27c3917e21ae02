"""Each study's folder of tables and figures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evoker.errors import EvokerError
from evoker.report.tables import write_csv
from evoker.studies.categories import Labelled, summary, top_tokens
from evoker.studies.generation import Row, pooled

TABLES = {"table1": ("single", "multi"), "table2": ("single", "logit lens")}


def write_generation_study(rows: Sequence[Row], folder: str | Path) -> list[Path]:
    """The tidy rows, with the paper's Tables 1 and 2 and Figures 2 and 3."""
    from evoker.report import figures

    with writing(folder) as folder:
        paths = [write_csv([vars(row) for row in rows], folder / "generation.csv")]
        paths += [write_csv(pooled(rows, analyses), folder / f"{name}.csv") for name, analyses in TABLES.items()]
        for name, draw in (("figure2.png", figures.by_layer), ("figure3.png", figures.by_sparsity_and_width)):
            draw(rows).savefig(folder / name)
            paths.append(folder / name)
    return paths


def write_categories(labelled: Sequence[Labelled], folder: str | Path) -> list[Path]:
    """Every token's label, with the paper's Table 3 and Tables 5 to 10."""
    with writing(folder) as folder:
        return [
            write_csv([vars(one) for one in labelled], folder / "categories.csv"),
            write_csv(summary(labelled), folder / "table3.csv"),
            write_csv([vars(one) for one in top_tokens(labelled)], folder / "tables5-10.csv"),
        ]


@contextmanager
def writing(folder: str | Path) -> Iterator[Path]:
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise EvokerError(f"Cannot write to {path}: {error.strerror}.") from None
