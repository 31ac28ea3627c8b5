"""The look that all figures share."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from samplegd.report.parts import Chart

BLUE, ORANGE, INK, GREY, PALE = "#1d63d8", "#e2711d", "#17212f", "#6b7788", "#c9d1dc"
COLOURS = (BLUE, ORANGE, "#139a74", "#9a4fc4", "#cf3657", "#a88a00", "#1aa3c4", "#7b5b43", "#e374b5", GREY)
BLUES = LinearSegmentedColormap.from_list("blues", ["#f2f6fd", "#8fb4f0", BLUE, "#0d2f6b"])
SLATE = LinearSegmentedColormap.from_list("slate", ["#ffffff", "#aab7c9"])
SIGNED = LinearSegmentedColormap.from_list("signed", [ORANGE, "#f8f9fb", BLUE])
WIDE, HALF, DPI = 10.6, 5.1, 150
STYLE = {
    "text.parse_math": False,  # a $ in a column's name is a dollar sign
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": PALE,
    "axes.labelcolor": GREY,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 7),
    "grid.color": "#edf0f4",
    "xtick.color": PALE,
    "ytick.color": PALE,
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
    "lines.linewidth": 1.8,
    "lines.markersize": 4,
    "legend.frameon": False,
    "contour.negative_linestyle": "solid",
}
_DRAWING = threading.RLock()


@contextmanager
def styled() -> Iterator[None]:
    """Draw in our style. Styles and warning filters are the whole process's, so threads take turns to change them."""
    with _DRAWING, style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables spell such names in full
        yield


def panels(count: int = 1, height: float = 3.7, wide: bool = False, **options: Any) -> tuple[Figure, list[Any]]:
    """Return a figure and its row of `count` axes. Several fill the page's width."""
    figure = Figure((WIDE if wide or count > 1 else HALF, height), DPI, layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def chart(figure: Figure, name: str, title: str, caption: str) -> Chart:
    """Return the finished figure as a part of a page."""
    png = BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 4})
    return Chart(name, title, caption, png.getvalue(), figure.get_figwidth() == WIDE)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def label(name: Any, most: int = 24) -> str:
    """Return a user's name on one short line. Both ends stay, since related names differ at either."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def floats(values: Any) -> np.ndarray:
    """Return a record's numbers as an array. Null becomes NaN, which is not drawn."""
    return np.array(values, float)


def logarithmic(axes: Any, which: str) -> None:
    """Give the axis `which` a log scale, with plain labels in place of mathematical text. Call it after drawing."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=5 if which == "x" else 7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}"))


def whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))


def legend_above(figure: Figure, axes: Any) -> None:
    handles, names = axes.get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper left", ncols=6 if figure.get_figwidth() == WIDE else 3)
