"""The ADAPT paper's Figures 2 to 5, and activation against time."""

from matplotlib.figure import Figure

from evoker.evidence.examples import TOP
from evoker.report.figures.canvas import boxes, counts, label, legend, panels
from evoker.studies import Study
from evoker.studies.metrics import SUCCESS
from evoker.studies.searching import KEY


def by_layer(study: Study) -> Figure:
    """Mean activation ratio by layer, and the top dataset activations that the ratios divide by."""
    figure, (ratios, tops) = panels(2)
    table = study.tables["by_layer"]
    for method in study.tables["summary"]["method"]:
        ratios.plot(table["layer"], table[method], "o-", label=label(method))
    ratios.axhline(1, color="grey", linewidth=0.8, linestyle="--")
    ratios.set(xlabel="layer", ylabel="mean activation ratio", xticks=table["layer"])
    legend(ratios)
    latents = study.to_frame().drop_duplicates(KEY).dropna(subset="top_example")
    boxes(tops, latents.sort_values("layer"), "layer", "top_example")
    tops.set(ylabel="top dataset activation")
    return figure


def against_time(study: Study) -> Figure:
    """The best pre-activation so far over the top example's, against a latent's share of the search time."""
    figure, (axes,) = panels(1)
    for method, own in study.tables["time"].groupby("method", sort=False):
        axes.plot(own["seconds"], own["ratio"], label=label(method))
    axes.axhline(1, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", xlabel="seconds a latent", ylabel="mean ratio")
    legend(axes)
    return figure


def ranks(study: Study) -> Figure | None:
    """Latents by the rank that each of two methods reaches among the top 15 examples. Lines bound success."""
    if not (pairs := list(study.tables["ranks"].groupby(["method", "other"], sort=False))):
        return None
    figure, all_axes = panels(len(pairs))
    for axes, ((method, other), own) in zip(all_axes, pairs, strict=True):
        counts(axes, own[["rank", "other_rank", "latents"]], TOP + 1, TOP + 1)
        axes.axhline(SUCCESS + 0.5, color="grey", linewidth=0.8)
        axes.axvline(SUCCESS + 0.5, color="grey", linewidth=0.8)
        axes.set(ylabel=f"rank of {label(method)}", xlabel=f"rank of {label(other)}")
    return figure


def quadrants(study: Study) -> Figure | None:
    """The share of each layer's latents on which both methods succeed, one does, or neither."""
    if not (pairs := list(study.tables["quadrants"].groupby(["method", "other"], sort=False))):
        return None
    figure, all_axes = panels(len(pairs))
    for axes, ((method, other), own) in zip(all_axes, pairs, strict=True):
        names = {
            "both": "both",
            "first": f"only {label(method)}",
            "second": f"only {label(other)}",
            "neither": "neither",
        }
        shares = own[list(names)].div(own[list(names)].sum(axis=1), axis=0)
        below = shares.cumsum(axis=1) - shares
        for column, colour in zip(names, ("#009e73", "#56b4e9", "#e69f00", "#999999"), strict=True):
            axes.bar(own["layer"].astype(str), shares[column], bottom=below[column], color=colour, label=names[column])
        axes.set(xlabel="layer", ylabel="share of latents", ylim=(0, 1))
        legend(axes, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure
