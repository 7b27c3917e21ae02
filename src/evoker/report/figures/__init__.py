"""Each study's figures, by file name. A function's docstring is its caption; None means there is nothing to draw."""

from collections.abc import Callable

from matplotlib.figure import Figure

from evoker.report.figures import comparison, diagnostics, generation, ratings
from evoker.studies import Study

FIGURES: dict[str, dict[str, Callable[[Study], Figure | None]]] = {
    "generation": {"figure2": generation.by_layer, "figure3": generation.by_sparsity_and_width},
    "compare": {
        "by_layer": comparison.by_layer,
        "time": comparison.against_time,
        "ranks": comparison.ranks,
        "quadrants": comparison.quadrants,
    },
    "fluency": {"penalties": diagnostics.penalties},
    "gradients": {"bins": diagnostics.gradient_ranks},
    "consistency": {"starts": diagnostics.starts},
    "sample": {"traits": diagnostics.traits},
    "ratings": {"by_method": ratings.by_method, "rank_by_rating": ratings.rank_by_rating},
}
