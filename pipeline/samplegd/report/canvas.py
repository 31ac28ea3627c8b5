"""The look that all figures share."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.collections import PolyCollection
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
COLUMNS, PANEL, BARS = 3, 2.55, 0.2  # of a grid; a panel's height, and the share of it that bars of exposure take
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


def grid(count: int, legend: bool = False) -> tuple[Figure, list[Any]]:
    """Return a figure as wide as the page, and its `count` axes. The margins are fixed, as fitting them is slow."""
    columns = min(count, COLUMNS) if count != 4 else 2
    rows, top = -(-count // columns), 0.35 * legend
    figure = Figure((WIDE, height := rows * PANEL + top), DPI)
    places = (divmod(k, columns) for k in range(count))
    boxes = (((c * WIDE / columns + 0.74) / WIDE, ((rows - 1 - r) * PANEL + 0.58) / height) for r, c in places)
    return figure, [figure.add_axes((x, y, 1 / columns - 0.84 / WIDE, (PANEL - 0.9) / height)) for x, y in boxes]


def legend_over_grid(figure: Figure, axes: Any) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="upper left", ncols=8, borderaxespad=0.1)


def exposure_bars(axes: Any, lows: np.ndarray, highs: np.ndarray, exposure: np.ndarray) -> None:
    """Draw bars along the foot of the axes, on a scale of their own."""
    if exposure.any():
        tops = BARS * exposure / exposure.max()
        boxes = [[(a, 0), (a, top), (b, top), (b, 0)] for a, b, top in zip(lows, highs, tops, strict=True)]
        bars = PolyCollection(boxes, facecolors=PALE, linewidths=0, alpha=0.7, transform=axes.get_xaxis_transform())
        axes.add_collection(bars, autolim=False)
        axes.update_datalim([(lows.min(), 0), (highs.max(), 0)], updatey=False)
        axes.autoscale_view()


def name_levels(axes: Any, names: Sequence[str]) -> None:
    """Name the places 0, 1, 2 and so on. Names that would not fit side by side are turned, and then thinned."""
    room = axes.get_position().width * WIDE
    flat = max(map(len, names)) * 0.095 * len(names) < room
    upright, step = not flat and len(names) * 0.2 > room, int(len(names) * 0.105 / room) + 1
    slanted = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    look: dict[str, Any] = {} if flat else {"rotation": 90} if upright else slanted
    shown = [label(name, 40 if flat else 8 if upright else 14) for name in names[::step]]
    axes.set_xticks(range(0, len(names), step), shown, fontsize=8.5 if flat else 7, **look)
    axes.set_xlim(-0.6, len(names) - 0.4)
    axes.grid(False, axis="x")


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
