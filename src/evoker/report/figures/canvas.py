"""What figures share. No pyplot, so the caller's back end and open figures are left alone."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pandas import DataFrame

from evoker.report.wording import visible


def panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(5.6, 4.4 * columns), 3.6 * rows), dpi=130, layout="constrained")
    all_axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def label(text: object) -> str:
    """Users' text, which matplotlib would otherwise read as mathematics, or hide from a legend."""
    return visible(str(text)).replace("$", r"\$").lstrip("_")[-48:]


def legend(axes: Axes, **options: Any) -> None:
    axes.legend(frameon=False, fontsize="small", **options)


def whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def boxes(axes: Axes, table: DataFrame, group: str, value: str) -> None:
    names, values = zip(*table.groupby(group, sort=False)[value], strict=True)
    axes.boxplot([x.to_numpy(float) for x in values])
    axes.set_xticks(range(1, len(names) + 1), list(map(label, names)))
    axes.set(xlabel=group)


def counts(axes: Axes, cells: DataFrame, rows: int, columns: int) -> None:
    """A matrix from (row, column, count), each numbered from 1."""
    matrix = np.zeros((rows, columns))
    for row, column, count in cells.itertuples(index=False):
        matrix[row - 1, column - 1] = count
        colour = "white" if count > cells.iloc[:, 2].max() / 2 else "black"
        axes.text(column, row, count, ha="center", va="center", fontsize="x-small", color=colour)
    axes.imshow(matrix, cmap="Blues", aspect="auto", extent=(0.5, columns + 0.5, rows + 0.5, 0.5))
    whole_numbers(axes.xaxis)
    whole_numbers(axes.yaxis)
