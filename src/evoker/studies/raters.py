"""The analysis of raters' files (the ADAPT paper's section 4.3.3)."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pandas import DataFrame

from evoker import limits, textfiles
from evoker.errors import EvokerError
from evoker.studies.comparison import paired_tests
from evoker.studies.metrics import correlation, krippendorff_alpha
from evoker.studies.sheet import SCALE, Folders, Item, items_by_latent
from evoker.studies.study import Study

_LATENT = ["source", "site", "latent"]
_CAPTIONS = {
    "agreement": "Krippendorff's alpha, over the prompts that two or more raters rated.",
    "by_method": "The mean rating, and how often each was given.",
    "wilcoxon": "The two-sided Wilcoxon signed-rank test on each latent's mean rating.",
    "correlation": "Pearson's r between a prompt's mean rating and its activation ratio.",
}


def ratings(folders: Folders, files: str | Path | Iterable[str | Path]) -> Study:
    """`files` were exported from the rating page that was made from `folders`."""
    items = {item.id: item for group in items_by_latent(folders) for item in group.values()}
    given: dict[tuple[str, str], int] = {}
    for path in map(Path, [files] if isinstance(files, str | Path) else files):
        for line, rater, item, rating in _read(path, items):
            if given.setdefault((rater, item), rating) != rating:
                raise EvokerError(f"Line {line} of {path}: {rater!r} has already rated {item} otherwise.")
    if not given:
        raise EvokerError("The files have no ratings.")
    table = DataFrame(_row(rater, items[item], rating) for (rater, item), rating in sorted(given.items()))
    return Study("ratings", "Ratings of prompts", analyse(table.astype({"ratio": float, "rank": "Int64"})), _CAPTIONS)


def analyse(table: DataFrame) -> dict[str, DataFrame]:
    triples = list(table[["rater", "item", "rating"]].itertuples(index=False, name=None))
    sizes = {"raters": table["rater"].nunique(), "prompts": table["item"].nunique(), "ratings": len(table)}
    alphas = {"ordinal_alpha": krippendorff_alpha(triples), "interval_alpha": krippendorff_alpha(triples, False)}
    counts = pd.crosstab(table["method"], table["rating"]).reindex(columns=list(SCALE), fill_value=0)
    by_method = table.groupby("method")["rating"].agg(["mean", "sem"]).join(counts.rename(columns=str))
    prompts = table.groupby(["method", *_LATENT])[["rating", "ratio"]].mean()
    correlations = [(m, len(x), *correlation(x["ratio"], x["rating"])) for m, x in prompts.dropna().groupby("method")]
    return {
        "ratings": table,
        "agreement": DataFrame([sizes | alphas]),
        "by_method": by_method.reset_index(),
        "wilcoxon": paired_tests(prompts["rating"].unstack("method")),
        "correlation": DataFrame(correlations, columns=["method", "prompts", "r", "p"]),
        "rank_by_rating": table.groupby(["method", "rank", "rating"]).size().reset_index(name="ratings"),
    }


def _read(path: Path, items: Mapping[str, Item]) -> Iterator[tuple[int, str, str, int]]:
    """A prompt left blank was not rated. With no rater's name, the file's serves."""
    limits.check_file(path, limits.TEXT_BYTES)
    for line, row in textfiles.csv_rows(path, ["item", "rating"]):
        item, rating = (row[name].strip().lstrip("'") for name in ("item", "rating"))
        if not rating:
            continue
        if item.lower() not in items:
            raise EvokerError(f"Line {line} of {path} rates {item!r}, which is not a prompt of these runs.")
        if not re.fullmatch(r"[1-5]([.,]0+)?([eE]\+?0+)?", rating):
            raise EvokerError(
                f"Line {line} of {path} has the rating {rating!r}; ratings are whole numbers from 1 to 5."
            )
        yield line, " ".join(row.get("rater", "").split()).casefold() or str(path), item.lower(), int(rating[0])


def _row(rater: str, item: Item, rating: int) -> dict[str, Any]:
    about = {name: getattr(item.result, name) for name in _LATENT}
    best = {name: getattr(item.result.prompts[0], name) for name in ("activation", "ratio", "rank", "text")}
    return {"rater": rater, "item": item.id, **about, "method": item.method, "rating": rating, **best}
