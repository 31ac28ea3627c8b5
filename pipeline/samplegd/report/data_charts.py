"""Charts of the data: variance, correlations, and where the sample lies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from samplegd.report import canvas
from samplegd.report.canvas import BLUE, GREY, INK, ORANGE, PALE, chart, floats, label, panels
from samplegd.report.parts import Chart, Record
from samplegd.report.wording import counted

MOST_COLUMNS, MOST_ANNOTATED = 21, 10
RINGS = (0.5, 0.9, 0.99)


def variance(pca: Record | None) -> Chart | None:
    """Draw the scree plot: each component's share of the variance, and where the kept ones end."""
    if not pca or not pca["n_components"]:
        return None
    shares, kept = floats(pca["explained_variance_ratio"]), pca["n_components"]
    places, total = np.arange(1, len(shares) + 1), shares.cumsum()
    figure, (axes,) = panels(height=4.2)
    for part, fill, name in ((slice(kept), BLUE, "kept"), (slice(kept, None), PALE, "the rest")):
        if len(shares) > 60:
            axes.fill_between(places[part], shares[part], step="mid", color=fill, label=name)
        elif len(shares[part]):
            axes.bar(places[part], shares[part], 0.75, color=fill, label=name)
    axes.plot(places, total, color=INK, linewidth=1.3, marker="o" if len(shares) <= 30 else "", label="cumulative")
    axes.axvline(kept + 0.5, color=ORANGE, linestyle="--", linewidth=1.2, label="the cut")
    axes.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.03), xlim=(0.3, len(shares) + 0.7))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.whole_numbers(axes.xaxis)
    axes.legend(loc="center right", frameon=True, edgecolor="none")
    caption = (
        f"The cut keeps {kept:,} of {counted(len(shares), 'component')}, with {total[kept - 1]:.1%} of the variance."
    )
    return chart(figure, "variance", "Explained variance", caption)


def correlations(view: Record | None) -> Chart | None:
    if not view or len(view["columns"]) < 2:
        return None
    names, matrix = view["columns"][:MOST_COLUMNS], floats(view["matrix"])[:MOST_COLUMNS, :MOST_COLUMNS]
    figure, (axes,) = panels(height=4.2)
    _heat(axes, matrix, names, names, 1.0)
    total = view.get("of", len(view["columns"]))
    chosen = view.get("chosen", "the first")
    cut = f" Of {total:,} columns, these are {chosen}." if total > len(names) else ""
    return chart(figure, "correlations", "Correlations", f"Pearson's correlation over all the rows.{cut}")


def loadings(record: Record) -> Chart | None:
    if not record["components"]:
        return None
    axes_of = floats(record["components"][:MOST_COLUMNS])
    heaviest = np.sort(np.argsort(-np.abs(axes_of).max(axis=0))[:MOST_COLUMNS])
    figure, (axes,) = panels(height=4.2)
    names = [f"pc{k + 1}" for k in range(len(axes_of))]
    _heat(axes, axes_of[:, heaviest].T, [record["columns"][j] for j in heaviest], names, np.abs(axes_of).max())
    caption = f"The weight of each column in the kept components, for at most {MOST_COLUMNS} of each."
    return chart(figure, "loadings", "Loadings", caption)


def _heat(axes: Any, matrix: np.ndarray, rows: Sequence[str], columns: Sequence[str], reach: float) -> None:
    """Draw a heat map whose colours span ±`reach`. A small one shows its values, and a large one a colour bar."""
    image = axes.imshow(matrix, cmap=canvas.SIGNED, vmin=-reach, vmax=reach, aspect="auto")
    small = max(matrix.shape) <= MOST_ANNOTATED
    size = 8.5 if small else 7.5
    axes.set_yticks(range(len(rows)), [label(name, 20) for name in rows], size=size)
    slanted = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(columns)), [label(name, 20) for name in columns], size=size, **slanted)
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if not small:
        axes.figure.colorbar(image, shrink=0.8, aspect=30).outline.set_visible(False)
        return
    for (i, j), value in np.ndenumerate(matrix):
        ink, text = "white" if abs(value) > 0.7 * reach else INK, "–" if np.isnan(value) else f"{value:z.2f}"
        axes.text(j, i, text, ha="center", va="center", color=ink, size=7.5 if max(matrix.shape) > 5 else 10)


def sample_over_data(view: Record | None) -> Chart | None:
    """Draw the sample's density over the data's, on the first one or two components, without and with its weights."""
    if not view:
        return None
    figure, both = panels(2, 3.7, sharex=True, sharey=True)
    for axes, key, title in zip(both, ("picked", "weighted"), ("As picked", "With its weights"), strict=True):
        if "y" in view:
            shades = ["#9fadc0", "#c9d1dc", "#e9edf2"]
            axes.contourf(view["x"], view["y"], floats(view["data"]), (0, *RINGS), colors=shades)
            axes.contour(view["x"], view["y"], floats(view[key]), RINGS, colors=BLUE, linewidths=(2, 1.4, 0.8))
            axes.fill([], [], color=PALE, label="the data")
            axes.plot([], [], color=BLUE, label="the sample")
        else:
            axes.fill_between(view["x"], view["data"], step="mid", color=PALE, label="the data")
            axes.step(view["x"], view[key], where="mid", color=BLUE, label="the sample")
        axes.set(title=title, xlabel="component 1")
    both[0].set_ylabel("component 2" if "y" in view else "share of the rows")
    canvas.legend_above(figure, both[0])
    rings = "The rings hold 50%, 90% and 99% of the rows. " if "y" in view else ""
    return chart(
        figure, "sample", "The sample over the data",
        f"{rings}Picking favours the rows that say most about the model, and the weights undo that bias. "
        "The data's density is estimated from the rows that the survey kept.",
    )  # fmt: skip


def spreads(columns: Record) -> Chart | None:
    """Draw a box plot of each numeric column in a record of `describe`, scaled to the column's range."""
    keys = ("min", "q1", "median", "q3", "max")
    fives = {name: [column.get(key) for key in keys] for name, column in columns.items()}
    fives = {name: five for name, five in fives.items() if all(isinstance(value, int | float) for value in five)}
    names = [name for name, five in fives.items() if five[0] < five[-1]][:MOST_COLUMNS]
    if not names:
        return None
    values, places = floats([fives[name] for name in names]).T, np.arange(len(names))
    _, q1, median, q3, _ = (values - values[0]) / (values[-1] - values[0])
    figure, (axes,) = panels(height=4.2)
    axes.hlines(places, 0, 1, color=GREY, linewidth=0.8)
    axes.barh(places, q3 - q1, 0.5, q1, color="#8fb4f0", zorder=3)
    axes.vlines(median, places - 0.25, places + 0.25, color=INK, zorder=4)
    axes.set_yticks(places, [label(name) for name in names])
    axes.set_xticks([0, 1], ["least", "greatest"])
    axes.invert_yaxis()
    caption = f"Quartiles and median within each column's own range, for at most {MOST_COLUMNS} columns."
    return chart(figure, "spreads", "Where the values lie", caption)
