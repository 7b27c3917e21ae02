"""The ADAPT paper's Figures 13 to 15."""

import numpy as np
from matplotlib.figure import Figure

from evoker.evidence.examples import TOP
from evoker.report.figures.canvas import counts, label, legend, panels
from evoker.studies import Study
from evoker.studies.sheet import SCALE


def by_method(study: Study) -> Figure:
    """How often each method got each rating, and its mean rating with the standard error."""
    figure, (spread, means) = panels(2)
    table = study.tables["by_method"]
    width = 0.8 / len(table)
    for i, row in table.iterrows():
        places = np.array(list(SCALE)) - 0.4 + (i + 0.5) * width
        spread.bar(places, [row[str(rating)] for rating in SCALE], width, label=label(row["method"]))
        means.bar(label(row["method"]), row["mean"], yerr=np.nan_to_num(row["sem"]))
    spread.set(xlabel="rating", ylabel="ratings")
    means.set(ylabel="mean rating", ylim=(0, max(SCALE)))
    legend(spread)
    return figure


def rank_by_rating(study: Study) -> Figure | None:
    """Ratings by the prompt's rank among the top 15 examples."""
    if not (methods := list(study.tables["rank_by_rating"].groupby("method"))):
        return None
    figure, all_axes = panels(len(methods))
    for axes, (method, own) in zip(all_axes, methods, strict=True):
        counts(axes, own[["rank", "rating", "ratings"]], TOP + 1, len(SCALE))
        axes.set(title=label(method), xlabel="rating", ylabel="rank")
    return figure
