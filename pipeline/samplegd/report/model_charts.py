"""Charts of the model: coefficients, the fit against the data, and the searches that chose it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm

from samplegd.report import canvas
from samplegd.report.canvas import BLUE, GREY, INK, ORANGE, PALE, chart, colour, floats, label, panels
from samplegd.report.descent_charts import draw_lines
from samplegd.report.findings import by_class
from samplegd.report.parts import Chart, Record

MOST_FEATURES, MOST_CLASSES, NAMED_PATHS = 20, 6, 8


def coefficients(fit: Record, spreads: Record | None) -> Chart | None:
    """Draw the largest coefficients. Given the features' standard deviations, `spreads`, they are standardised."""
    classes = {k: own for k, own in by_class(fit, fit["coefficients"]).items() if any(own.values())}
    classes = dict(list(classes.items())[:MOST_CLASSES])
    names = [name for name in next(iter(classes.values()), ()) if name not in fit.get("separated", ())]
    if not names:
        return None
    units = floats([spreads[name] for name in names]) if spreads else np.ones(len(names))
    values = floats([[own[name] for name in names] for own in classes.values()]) * units
    top = np.argsort(-np.abs(values).max(axis=0), kind="stable")[:MOST_FEATURES]
    errors = by_class(fit, fit["std_errors"]) if fit.get("std_errors") else None
    figure, (axes,) = panels(height=4.2)
    places, step = np.arange(len(top)), 0.72 / len(classes)
    for k, name in enumerate(classes):
        reach = 1.96 * (floats([errors[name][each] for each in names]) * units)[top] if errors else None
        look = {"color": colour(k), "label": f"class {label(name, 12)}", "error_kw": {"ecolor": INK, "linewidth": 1}}
        axes.barh(places + step * (k + 0.5) - 0.36, values[k, top], step, xerr=reach, **look)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(places, [label(names[j]) for j in top], color=INK)
    margin = max(6 - len(top), 0) / 2 + 0.6
    axes.set_ylim(len(top) - 1 + margin, -margin)
    axes.set_xlabel("coefficient × the feature's standard deviation" if spreads else "coefficient")
    axes.grid(False, axis="y")
    if None not in classes:
        canvas.legend_above(figure, axes)
    caption = "The effect of one standard deviation of each feature" if spreads else "Each is in its feature's units"
    caption += ", on the link scale." + " Black lines are 95% intervals." * bool(errors)
    caption += f" These are the largest {len(top)} of {len(names):,}." * (len(top) < len(names))
    return chart(figure, "coefficients", "Coefficients", caption)


def fitted(view: Record | None, target: str) -> Chart | None:
    """Draw the target against the only feature if the view has `lines`, and otherwise against the prediction."""
    if not view:
        return None
    figure, (axes,) = panels(height=4.2)
    (x, y), density = floats(view["means"]), view.get("density")
    if density and "lines" not in view and np.ptp([x, y]) < np.ptp(density["y"]) / 3:
        density = None  # rare counts lie far from their means, and the dots would shrink to a speck
    if density:
        shares = np.ma.masked_less_equal(floats(density["shares"]), 0)
        axes.pcolormesh(density["x"], density["y"], shares, cmap=canvas.BLUES, norm=LogNorm(), alpha=0.75)
    axes.plot(x, y, "o", color=INK, markeredgecolor="white", markersize=5.5, zorder=5, label="observed mean")
    if "lines" in view:
        draw_lines(axes, view["x"], view["lines"])
        title, across = "The data and the fitted line", label(view["feature"], 44)
    else:
        axes.axline((x[0], x[0]), slope=1, color=ORANGE, label="predicted = actual")
        title, across = "Predicted against actual", "predicted" if "density" in view else "predicted probability"
    axes.set(xlabel=across, ylabel=label(target, 44) if "density" in view else "observed share")
    if density:
        axes.set(xlim=(density["x"][0], density["x"][-1]), ylim=(density["y"][0], density["y"][-1]))
    canvas.legend_above(figure, axes)
    shading = "Darker cells hold more training rows. " if density else ""
    caption = f"{shading}Each dot is the mean of a group of training rows, estimated from those that the survey kept."
    return chart(figure, "fit", title, caption)


def cross_validation(cv: Record | None, spreads: Record | None) -> Chart | None:
    """Draw the coefficient path and the cross-validated deviance, against the penalty's strength."""
    if not cv:
        return None
    figure, (path, curve) = panels(2, 3.8)
    alphas, mean, error = (floats(cv[key]) for key in ("alphas", "mean_deviance", "std_error"))
    lines = _paths(cv["path"], spreads)
    for rank, (name, line) in enumerate(sorted(lines.items(), key=lambda item: -np.abs(item[1]).max())):
        named = {"color": colour(rank), "linewidth": 1.5, "zorder": 3, "label": f" {label(name, 20)}"}
        path.plot(alphas, line, **(named if rank < NAMED_PATHS else {"color": PALE, "linewidth": 0.6}))
    curve.fill_between(alphas, mean - error, mean + error, color=BLUE, alpha=0.15, linewidth=0)
    curve.plot(alphas, mean, color=BLUE)
    path.set(title="Coefficient path", ylabel="coefficient × standard deviation" if spreads else "coefficient")
    curve.set(title="Cross-validated deviance", ylabel="mean deviance")
    for axes in (path, curve):
        axes.axvline(cv["best"], color=INK, linestyle="--", linewidth=1)
        axes.set_xlabel("alpha")
        canvas.logarithmic(axes, "x")
    if lines:
        path.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    caption = f"The dashed line is the chosen alpha, {cv['best']:.3g}. The band is one standard error over the folds."
    return chart(figure, "cv", "Choosing the penalty", caption)


def _paths(path: Record, spreads: Record | None) -> dict[str, np.ndarray]:
    """Return each coefficient's path, standardised if there are `spreads`. A multinomial's is `feature (class)`."""

    def unit(name: str) -> float:
        while spreads and name not in spreads and " (" in name:
            name = name.rpartition(" (")[0]
        return spreads[name] if spreads else 1

    return {name: floats(line) * unit(name) for name, line in path.items()}


def accuracy_against_cost(candidates: Sequence[Record], best: int) -> Chart:
    """Draw each candidate's holdout deviance against its time and its size, with the Pareto frontier."""
    scored = {i: each for i, each in enumerate(candidates) if each.get("holdout")}
    deviance = floats([each["holdout"]["deviance"] for each in scored.values()])
    figure, (time, work) = panels(2, 3.8, sharey=True)
    sizes = [max(each["sample_rows"] or 0, 1) * max(each["columns"], 1) for each in scored.values()]
    for axes, cost in ((time, floats([each["seconds"] for each in scored.values()])), (work, floats(sizes))):
        axes.scatter(cost, deviance, 30, BLUE, alpha=0.6, linewidths=0, label="candidates")
        order = np.lexsort((deviance, cost))
        least = np.fmin.accumulate(deviance[order])
        axes.step(cost[order], least, where="post", color=GREY, linewidth=1, label="best at this cost or less")
        place = list(scored).index(best)
        axes.plot(cost[place], deviance[place], "*", color=ORANGE, markersize=15, mec="white", label="best")
        if cost.max() > 10 * cost.min() > 0:
            canvas.logarithmic(axes, "x")
    time.set(xlabel="seconds", ylabel="holdout deviance")
    work.set_xlabel("values fitted: sample rows × columns")
    if np.nanmax(deviance) > 10 * np.nanmin(deviance) > 0:
        canvas.logarithmic(time, "y")
    canvas.legend_above(figure, time)
    caption = "Each dot is a candidate. Lower and further left is better."
    return chart(figure, "tuning", "Accuracy against cost", caption)
