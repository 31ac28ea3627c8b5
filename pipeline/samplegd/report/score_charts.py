"""Charts of a model on rows that it was not fitted to: calibration, lift, ROC, and actual against expected."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samplegd.report import canvas
from samplegd.report.canvas import BLUE, GREY, INK, ORANGE, chart, colour, floats, label, panels
from samplegd.report.evaluation import classes_in, outcome
from samplegd.report.parts import Chart, Item, Record

HEIGHT, MOST_GROUPS, MOST_CLASSES, MOST_PANELS = 3.5, 40, 4, 18


def judgement(view: Record, scores: Record, unit: str) -> list[Item]:
    """Return the charts of a holdout's view, or of the record of `evaluate`. `unit` names the outcome's rate."""
    if "calibration" not in view:
        return []
    ranked = scores.get("gini") is not None or scores.get("r2") is not None
    return [
        calibration(view["calibration"], unit),
        lift(view["lift"], unit) if ranked else None,
        lorenz(view["lorenz"], scores["gini"]) if "lorenz" in view else None,
        roc(view["roc"], scores["auc"]) if "roc" in view else None,
    ]


def _rates(bands: Sequence[Record], key: str) -> np.ndarray:
    return floats([band[key] for band in bands]) / floats([band["exposure"] for band in bands])


def calibration(bands: Sequence[Record], unit: str) -> Chart:
    figure, (axes,) = panels(height=HEIGHT)
    x, y = _rates(bands, "expected"), _rates(bands, "actual")
    axes.plot(x, y, "o", color=BLUE, markeredgecolor="white", markersize=6.5, zorder=3)
    low, high = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([low, high], [low, high], color=GREY, linewidth=1)
    axes.set(xlim=(low, high), ylim=(low, high), xlabel=f"expected {unit}", ylabel=f"actual {unit}")
    caption = (
        "Each dot is a band of equal exposure, in the order of the predictions. On the line, actual equals expected."
    )
    return chart(figure, "calibration", "Calibration", caption)


def lift(bands: Sequence[Record], unit: str) -> Chart:
    figure, (axes,) = panels(height=HEIGHT)
    places, actual = np.arange(len(bands)) + 1, _rates(bands, "actual")
    axes.bar(places, actual, color=BLUE, alpha=0.8, label="actual")
    axes.plot(places, _rates(bands, "expected"), "o-", color=ORANGE, label="expected")
    axes.set(xticks=places, xlabel="band, from the lowest prediction", ylabel=unit)
    axes.grid(False, axis="x")
    canvas.legend_above(figure, axes)
    ratio = f" The top band's outcome is {actual[-1] / actual[0]:.3g} times the bottom's." if actual.min() > 0 else ""
    return chart(figure, "lift", "Lift", f"The bands have equal exposure.{ratio}")


def lorenz(curve: Record, gini: float) -> Chart:
    figure = _shares(
        curve["exposure"],
        curve["actual"],
        "share of the exposure, from the lowest prediction",
        "share of the actual total",
    )
    return chart(figure, "lorenz", "Lorenz curve", f"The Gini index, {gini:.3f}, is twice the shaded area.")


def roc(curve: Record, auc: float) -> Chart:
    figure = _shares(curve["false_positive"], curve["true_positive"], "false positive rate", "true positive rate")
    return chart(figure, "roc", "ROC curve", f"The area under it is {auc:.4f}. The diagonal is a constant model.")


def _shares(x: Sequence[float], y: Sequence[float], across: str, up: str) -> Any:
    figure, (axes,) = panels(height=HEIGHT)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    axes.plot(x, y, color=BLUE)
    axes.fill_between(x, x, y, color=BLUE, alpha=0.1, linewidth=0)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=across, ylabel=up)
    return figure


def double_lift(bands: Sequence[Record] | None, unit: str, by_ratio: bool) -> Chart | None:
    if not bands:
        return None
    figure, (axes,) = panels(height=HEIGHT, wide=True)
    places, own, other = np.arange(len(bands)), _rates(bands, "expected"), _rates(bands, "against")
    axes.plot(places, _rates(bands, "actual"), "o", color=INK, markersize=6.5, zorder=3, label="actual")
    axes.plot(places, own, ".-", color=BLUE, label="this model")
    axes.plot(places, other, ".-", color=ORANGE, label="the other model")
    axes.set_xticks(places, [f"{gap:.3g}" for gap in (own / other if by_ratio else own - other)])
    axes.set(xlabel=f"this model's prediction {'over' if by_ratio else 'less'} the other's", ylabel=unit)
    canvas.legend_above(figure, axes)
    caption = (
        "Bands of equal exposure, by how the two models disagree. The better model stays nearer the dots at both ends."
    )
    return chart(figure, "double-lift", "Double lift", caption)


def actual_against_expected(by: Mapping[str, list[Record]], unit: str) -> Chart | None:
    """Draw a panel for each column: its groups' rates, over bars of their exposure."""
    by = dict([(name, groups) for name, groups in by.items() if groups][:MOST_PANELS])
    if not by:
        return None
    figure, grid = canvas.grid(len(by), legend=True)
    for axes, (name, groups) in zip(grid, by.items(), strict=True):
        kept = np.sort(np.argsort([-group["exposure"] for group in groups], kind="stable")[:MOST_GROUPS])
        groups, places = [groups[k] for k in kept], np.arange(len(kept))
        exposure, banded = floats([group["exposure"] for group in groups]), sum("upper" in each for each in groups)
        joined = banded if banded > 2 else 0  # bands make a line, which the missing ones are no part of
        for k, own in enumerate(classes_in(groups)[:MOST_CLASSES]):
            actual, expected = floats([outcome(group, own) for group in groups]).T / exposure
            of, tints = ("", (INK, ORANGE)) if own is None else (f" {label(own, 12)}", (colour(k), colour(k)))
            axes.plot(places, actual, "o", color=tints[0], zorder=3, label=f"actual{of}")
            axes.plot(places[:joined], expected[:joined], color=tints[1])
            axes.plot(places[joined:], expected[joined:], "_", color=tints[1], ms=11, mew=2, label=f"expected{of}")
        canvas.name_levels(axes, [_short(group) for group in groups])
        low, high = axes.get_ylim()
        axes.set_ylim(low - 0.25 * (high - low), high)  # room for the bars
        if low >= 0 or (low > -0.06 * high and actual.min() >= 0):
            axes.set_yticks([tick for tick in axes.get_yticks() if max(axes.get_ylim()[0], 0) <= tick <= high])
        canvas.exposure_bars(axes, places - 0.4, places + 0.4, exposure)
        axes.set_title(label(name, 40), color=INK)
    canvas.legend_over_grid(figure, grid[0])
    caption = (
        f"The vertical axis is {unit}. Grey bars are the exposure. A number's bands are named by their upper edge."
    )
    return chart(figure, "actual-expected", "Actual against expected", caption)


def _short(group: Record) -> str:
    if "upper" not in group or group["lower"] == group["upper"] is not None:
        return group["level"]
    lower, upper = group["level"][1:-1].split(", ")
    edge = lower if upper == "inf" else upper
    return ("> " if upper == "inf" else "≤ ") + (
        edge[:10] if edge.count("-") > 1 and "e" not in edge else f"{float(edge):.4g}"
    )
