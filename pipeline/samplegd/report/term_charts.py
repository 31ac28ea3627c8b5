"""A panel for each of a model's terms: its curve or its levels, with intervals, over bars of exposure."""

from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from samplegd.report import canvas
from samplegd.report.canvas import GREY, INK, chart, colour, floats, label
from samplegd.report.parts import Chart, Record
from samplegd.report.summary import RATIOS

FARTHEST = 30.0  # an effect that is drawn as a ratio is cut off here
LEGEND = {"fontsize": 7.5, "title_fontsize": 7.5, "handlelength": 1, "labelspacing": 0.2, "columnspacing": 1}
BEYOND = 0.6  # of the estimates' range: how far past them an interval may stretch the axis


def terms(view: Record | None, link: str, held_out: bool) -> Chart | None:
    """Draw the terms in `view`. The bars are the holdout's exposure if rows were `held_out`."""
    if not view or not view["terms"]:
        return None
    figure, grid = canvas.grid(len(view["terms"]))
    ratio = RATIOS.get(link)
    for axes, term in zip(grid, view["terms"], strict=True):
        lines = [floats([each[key] for key in ("effect", "lower", "upper")]) for each in term["series"]]
        lines = [np.exp(line.clip(-FARTHEST, FARTHEST)) for line in lines] if ratio else lines
        (_levels if "levels" in term else _curves)(axes, term, lines)
        _vertical_axis(axes, lines, 1 if ratio else 0)
        axes.set_title(label(term["term"], 44), color=INK)
        if len(lines) > 1:
            cut = f"{len(lines)} of {term['lines']:,}" if term.get("lines", 0) > len(lines) else None
            axes.legend(ncols=1 + (len(lines) > 3), title=cut, **LEGEND)
        if axes.get_position().x0 == grid[0].get_position().x0:
            axes.set_ylabel(ratio or "effect")
    scale = (
        f"Each term's {ratio}"
        if ratio
        else f"Each term's effect on the {'mean' if link == 'identity' else 'link scale'}"
    )
    caption = (
        f"{scale}, from its reference level or from a central value of its number. An interaction includes its parts."
    )
    if any(value is not None for term in view["terms"] for each in term["series"] for value in each["lower"]):
        caption += " Bands and whiskers are 95% intervals."
    caption += " Grey bars are " + (
        "the holdout's exposure." if held_out else "the levels' shares of the training weight."
    )
    if len(view["terms"]) < view["of"]:
        caption += f" These are {len(view['terms'])} of the {view['of']:,} terms; the table has them all."
    return chart(figure, "terms", "The terms", caption)


def _levels(axes: Any, term: Record, lines: list[np.ndarray]) -> None:
    places = np.arange(len(term["levels"]))
    for k, (each, (effect, lower, upper)) in enumerate(zip(term["series"], lines, strict=True)):
        x = places + 0.6 * ((k + 0.5) / len(lines) - 0.5)
        axes.vlines(x, lower, upper, colour(k), linewidth=1.1)
        axes.plot(x, effect, "o", color=colour(k), markersize=4.5 if len(places) < 16 else 3, label=label(each["name"]))
    canvas.name_levels(axes, term["levels"])
    canvas.exposure_bars(axes, places - 0.4, places + 0.4, floats(term["bars"]))
    if len(places) < term["of"]:
        axes.set_title(f"{len(places)} of {term['of']:,}", loc="right", color=GREY, fontsize=8)


def _curves(axes: Any, term: Record, lines: list[np.ndarray]) -> None:
    x, (lows, highs, exposure) = floats(term["x"]), floats(term["bars"]).reshape(-1, 3).T
    gap = 0.4 * np.diff(highs).min() if len(highs) > 1 and (lows == highs).all() else -0.04 * (highs - lows)
    shown = np.exp if term["scale"] == "log" else np.asarray
    for k, (each, (effect, lower, upper)) in enumerate(zip(term["series"], lines, strict=True)):
        axes.fill_between(shown(x), lower, upper, color=colour(k), alpha=0.16, linewidth=0)
        axes.plot(shown(x), effect, color=colour(k), label=label(each["name"]))
    canvas.exposure_bars(axes, shown(lows - gap), shown(highs + gap), exposure)
    axes.set_xlabel(label(term["label"], 40))
    if term["scale"] == "log":
        canvas.logarithmic(axes, "x")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3 if term["scale"] == "date" else 5))
    if term["scale"] == "date":
        axes.xaxis.set_major_formatter(FuncFormatter(lambda days, _: str(np.datetime64(round(days), "D"))))


def _vertical_axis(axes: Any, lines: list[np.ndarray], neutral: float) -> None:
    """Fit the axis to the estimates, so that one rare level's interval does not flatten all the rest."""
    axes.axhline(neutral, color=GREY, linewidth=0.8, zorder=1)
    values = np.hstack([*lines, np.full((3, 1), neutral)])
    low, high, ends = np.nanmin(values[0]), np.nanmax(values[0]), (np.nanmin(values), np.nanmax(values))
    reach = max(BEYOND * (high - low), np.nanmedian(values[2] - values[1]))
    low, high = max(ends[0], low - reach), min(ends[1], high + reach)
    room = (high - low) or 1
    axes.set_ylim(low - 0.3 * room, high + (0.3 if len(lines) > 1 else 0.06) * room)  # for the bars, and for a legend
    if neutral and low - 0.3 * room < 0:
        axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= axes.get_ylim()[1]])
    axes.ticklabel_format(axis="y", useOffset=False)
