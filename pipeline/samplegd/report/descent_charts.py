"""Charts of the descents: loss curves, and paths over the loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samplegd.report import canvas
from samplegd.report.canvas import BLUE, GREY, INK, ORANGE, chart, colour, floats, label, panels
from samplegd.report.parts import Chart, Record
from samplegd.report.wording import seconds

MARKED_EPOCHS = 60  # on a longer path the marks would run together


def _marker(points: Sequence[Any]) -> str:
    return "o" if len(points) <= MARKED_EPOCHS else ""


def history(fit: Record) -> Chart | None:
    """Draw the loss and the length of its gradient at each epoch."""
    epochs = fit["history"]
    if len(epochs) < 2:
        return None
    figure, (loss, gradient) = panels(2, 3.0)
    for axes, key, title in ((loss, "loss", "Mean loss"), (gradient, "gradient_norm", "Length of the gradient")):
        axes.plot(floats([epoch[key] for epoch in epochs]), color=BLUE, marker=_marker(epochs))
        axes.set(title=title, xlabel="epoch")
        canvas.whole_numbers(axes.xaxis)
    if any(epoch["gradient_norm"] for epoch in epochs):
        canvas.logarithmic(gradient, "y")
    rows = "the full data" if fit["method"] == "full" else "the sample"
    after = " The correction against the full data comes after these epochs." if fit.get("correction") else ""
    return chart(figure, "loss", "Loss by epoch", f"The {fit['solver']} solver on {rows}.{after}")


def race(view: Record) -> Chart:
    """Draw each run's loss above the optimum. A curve has an `end` if its run went on after the descent."""
    figure, axes = panels(3, 3.5, sharey=True)
    floor = view["tolerance"] / 10
    for index, (name, curve) in enumerate(view["curves"].items()):
        excess, look = np.maximum(floats(curve["excess"]), floor), {"color": colour(index), "zorder": 30 - index}
        for each, key in zip(axes, ("epochs", "passes", "seconds"), strict=True):
            each.plot(curve[key], excess, marker=_marker(excess), markersize=3, label=name, **look)
            if end := curve.get("end"):
                x, y = [curve[key][-1], end[key]], [excess[-1], max(end["excess"], floor)]
                each.plot(x, y, "--", marker="D", markevery=[1], markersize=5, linewidth=1.3, **look)
    for each, title in zip(axes, ("epochs", "passes over all the rows", "seconds"), strict=True):
        each.axhline(view["tolerance"], color=GREY, linestyle=":", linewidth=1, label="stopping tolerance")
        each.set_xlabel(title)
        each.set_xlim(left=0)
    axes[0].set_ylabel("mean loss above the optimum")
    canvas.whole_numbers(axes[0].xaxis)
    canvas.logarithmic(axes[0], "y")
    canvas.legend_above(figure, axes[0])
    return chart(
        figure, "loss", "Loss on the full data, by epochs, passes and seconds",
        "An epoch on the sample reads no data. Curves start after the survey. The dashed part is the rest of the "
        "sample fit: its correction, and the time for the PCA and for picking rows. For an epoch on a sample, the "
        "full data's loss is an estimate. Values far below the tolerance are drawn at the bottom edge.",
    )  # fmt: skip


def costs(runs: Sequence[Record]) -> Chart:
    """Draw each run's seconds, passes and distance from the optimum."""
    figure, (time, passes, gap) = panels(3, 0.9 + 0.3 * len(runs), sharey=True)
    places, colours = np.arange(len(runs)), [ORANGE if run["method"] == "full" else BLUE for run in runs]
    for axes, key, text in ((time, "seconds", seconds), (passes, "passes", "{:.1f}".format)):
        bars = axes.barh(places, [run[key] for run in runs], 0.62, color=colours)
        axes.bar_label(bars, [text(run[key]) for run in runs], padding=4)
        axes.margins(x=0.2)
    gap.scatter(np.maximum(floats([run["distance"] for run in runs]), 1e-6), places, 42, colours)
    canvas.logarithmic(gap, "x")
    time.set_yticks(places, [run["name"] for run in runs], color=INK)
    time.invert_yaxis()
    for axes, title in ((time, "Seconds"), (passes, "Passes"), (gap, "Standard errors from the optimum")):
        axes.set_title(title)
    caption = "Blue runs descend on a sample, and orange ones on the full data. Further left is better."
    return chart(figure, "costs", "What each run cost, and how close it came", caption)


def landscape(view: Record, caption: str) -> list[Chart]:
    """Draw contours and a surface. Each panel has the loss on the grid `x` by `y`, and named paths of (x, y, loss)."""
    flat, maps = panels(len(view["panels"]), 3.9, sharex=True, sharey=True)
    solid, surfaces = panels(len(view["panels"]), 3.9, subplot_kw={"projection": "3d", "computed_zorder": False})
    names = {"xlabel": label(view["x_label"], 44), "ylabel": label(view["y_label"], 44)}
    drawn = 0
    for panel, below, above in zip(view["panels"], maps, surfaces, strict=True):
        x, y, loss = *np.meshgrid(view["x"], view["y"]), floats(panel["loss"])
        depth = np.sqrt(loss - np.nanmin(loss))  # so that the rings of a bowl are evenly spaced
        below.contourf(x, y, depth, 12, cmap=canvas.SLATE)
        below.contour(x, y, depth, 12, colors="white", linewidths=0.6)
        above.plot_surface(x, y, loss, cmap=canvas.SLATE, edgecolor="#8e9bae", linewidth=0.2, alpha=0.85)
        for name, path in panel["paths"].items():
            points = floats(path).T
            look = {"color": colour(view["colours"][drawn]), "marker": _marker(path), "markersize": 3.5, "label": name}
            below.plot(*points[:2], linewidth=1.4, **look)
            below.plot(*points[:2, 0], "s", color=look["color"], markersize=6)
            above.plot(*points, linewidth=1.4, zorder=5, **look)
            drawn += 1
        below.plot(*view["optimum"], "+", color=INK, markersize=13, markeredgewidth=1.3, label="optimum")
        below.set(title=panel["title"], **names)
        below.grid(False)
        below.legend(loc="best", frameon=True, edgecolor="none")
        _dress_surface(above, panel["title"], names)
    return [
        chart(flat, "contours", "Loss contours, with the descent paths", f"A square marks the start. {caption}"),
        chart(solid, "surface", "The loss surface", f"The same slices and paths. Height is the {view['loss_label']}."),
    ]


def _dress_surface(axes: Any, title: str, names: dict[str, str]) -> None:
    axes.set(title=title, **{key: label(name, 30) for key, name in names.items()})
    axes.view_init(28, -58)
    axes.set_box_aspect((4, 4, 2.4), zoom=1.0)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=7.5, pad=0)
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.set_pane_color("white")


def draw_lines(axes: Any, x: Sequence[float], lines: Sequence[Sequence[float]]) -> None:
    """Draw the fitted line, which is the last of `lines`, and those on the way to it."""
    *earlier, last = floats(lines)
    for index, line in enumerate(earlier):
        alpha = 0.25 + 0.5 * index / len(earlier)
        axes.plot(x, line, color=ORANGE, linewidth=0.9, alpha=alpha, label="" if index else "on the way")
    axes.plot(x, last, color=INK, linewidth=2, label="fitted")
