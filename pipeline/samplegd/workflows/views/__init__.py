"""What a report shows of the data, from the survey alone. Rows go in, and only bins and moments come out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from samplegd.engine.runner import Handle
from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.result import Record
from samplegd.sampling.candidates import Candidates
from samplegd.sampling.pca import Components
from samplegd.sampling.selection import Sample
from samplegd.scan.layout import Layout
from samplegd.survey.study import Study

CORRELATED, BINS, REACH = 20, 36, 4.5  # the reach is in standard deviations
GROUPS, LEAST_IN_GROUP, LINES = 20, 10, 12
GRID = 25  # the points along each axis of a loss surface


def overview(study: Study) -> Record:
    """Return the features' spreads, and the correlations of those that go most with the target."""
    layout, encoding = study.layout, study.encoding
    varying = np.array([j for j in layout.names if layout.spreads[j] > 0], np.intp)
    shown, chosen = varying[:CORRELATED], "the first"
    names, target = [layout.names[j] for j in shown], study.plan.needs.columns.target
    scale, targets = layout.spreads * np.sqrt(layout.moments.weight), target is not None and layout.target_spread > 0
    if targets:
        products = layout.target_products
        with_target = layout.deviations(varying).T @ products[:-1] / scale[varying] / np.sqrt(products[-1])
        strongest = np.sort(np.argsort(-np.abs(with_target), kind="stable")[:CORRELATED])
        shown, chosen = varying[strongest], "the target and those most correlated with it"
        if classes := encoding.classes:  # as a number, the target says whether a row's class is other than the base
            label = classes[-1] if len(classes) == 2 else encoding.base_class
            target, with_target = f"{target}={label}", with_target * (-1 if label == encoding.base_class else 1)
        names = [*(layout.names[j] for j in shown), str(target)]
    columns = layout.deviations(shown)
    matrix = columns.T @ (columns.T @ layout.gram).T / scale[shown] / scale[shown, None]
    if targets:
        matrix = np.block([[matrix, with_target[strongest, None]], [with_target[strongest], 1]])
    correlation = {"columns": names, "matrix": matrix.round(6).tolist()}
    return {
        "spreads": spreads(layout),
        "correlation": correlation | {"of": len(varying) + targets, "chosen": chosen},
    }


def spreads(layout: Layout) -> dict[str, float]:
    """Return each feature's standard deviation."""
    return {name: float(layout.spreads[j]) for j, name in layout.names.items()}


def of_sample(study: Study, components: Components, sample: Handle) -> Record:
    """Return the overview, and where the sample lies in the data."""
    seen = study.with_candidates(_placed, sample, study.layout, components)
    return overview(study) | {"sample": study.runner.fetch(seen)}


def _placed(candidates: Candidates, sample: Sample, layout: Layout, components: Components) -> Record | None:
    return in_components(weighted_candidates(candidates), sample.block, layout, components)


def weighted_candidates(candidates: Candidates) -> Block:
    """Return the candidate rows, weighted to stand for all the rows."""
    return replace(candidates.rows, weight=candidates.rows.weights / candidates.chances)


def in_components(data: Block, sample: Block, layout: Layout, components: Components) -> Record | None:
    """Return densities in the first two components, or in the only one."""
    count = int(np.count_nonzero(components.ratios[:2] > 1e-12))
    if not count:
        return None
    axes = components.working(layout, slice(count))
    edges = [np.linspace(-REACH, REACH, BINS + 1) * spread for spread in np.sqrt(components.variances[:count])]
    view: Record = {key: ((edge[1:] + edge[:-1]) / 2).tolist() for key, edge in zip("xy", edges, strict=False)}
    sets = {"data": (data, data.weights), "picked": (sample, None), "weighted": (sample, sample.weights)}
    for name, (block, weights) in sets.items():
        counts = np.histogramdd(block.dot(axes).T, edges, weights=weights)[0].T
        shares = gaussian_filter(counts / (len(block) if weights is None else weights.sum()), 1.0)
        view[name] = (_enclosed(shares) if count == 2 else shares).round(4).tolist()
    return view


def _enclosed(shares: np.ndarray) -> np.ndarray:
    """Return, for each bin, the share of the rows in bins at least as dense. Its contour at 0.9 holds 90% of them."""
    order = np.argsort(-shares, axis=None)
    enclosed = np.empty(shares.size)
    enclosed[order] = shares.ravel()[order].cumsum()
    return np.where(shares > 0, enclosed.reshape(shares.shape), 1)


def target_against_fit(data: Block, layout: Layout, family: Family, path: list[np.ndarray]) -> Record | None:
    """Return the target against the only feature, or else against the prediction. `path` has users' coefficients."""
    y, weights, view = data.y, data.weights, dict[str, Any]()
    if len(data) < 2 * LEAST_IN_GROUP:
        return None
    if len(layout.names) == len(layout.numbers) == family.outputs == 1 and data.offset is None:
        x = data.dot(layout.deviations(layout.numbers).T.toarray())[0] + layout.means[1]
        grid = _edges(x, weights)
        steps = np.unique(np.geomspace(1, len(path), LINES).round().astype(int)) - 1
        lines = [family.mean(path[k][:, :1] + path[k][:, 1:2] * grid)[0].tolist() for k in steps]
        view |= {"feature": layout.names[1], "x": grid.tolist(), "lines": lines}
    else:
        x = family.mean(data.eta(layout.from_user(path[-1]))).ravel()
        if family.outputs > 1:  # each class against the rest
            y, weights = (y == np.arange(family.outputs)[:, None]).ravel(), np.tile(weights, family.outputs)
    if not family.classifies:
        across, up = _edges(x, weights), _edges(y, weights)
        shares = np.histogram2d(y, x, (up, across), weights=weights)[0] / weights.sum()
        view["density"] = {"x": across.tolist(), "y": up.tolist(), "shares": shares.round(5).tolist()}
    groups = np.array_split(np.argsort(x, kind="stable"), min(GROUPS, len(data) // LEAST_IN_GROUP))
    return view | {"means": [[float(np.average(v[g], weights=weights[g])) for g in groups] for v in (x, y)]}


def panel(title: str, loss: Callable[..., float], x: np.ndarray, y: np.ndarray, paths: Mapping[str, Any]) -> Record:
    """Return the surface of `loss(x, y)` over a grid, and each named path of (x, y) points with its losses."""
    on_paths = {name: [[a, b, loss(a, b)] for a, b in path.tolist()] for name, path in paths.items()}
    return {"title": title, "loss": [[loss(a, b) for a in x] for b in y], "paths": on_paths}


def _edges(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return edges over all but the far tails, widened to round numbers so that no edge is a row's value."""
    low, high = np.quantile(values, [0.001, 0.999], weights=weights, method="inverted_cdf")
    unit = 10 ** np.floor(np.log10(max(high - low, 1e-9 * abs(high)) or 1)) / 5
    low, high = np.floor(low / unit) * unit, (np.floor(high / unit) + 1) * unit
    if high - low <= BINS and (values == values.round()).all():  # counts get a bin each
        return np.arange(np.floor(low), np.floor(high) + 2) - 0.5
    return np.linspace(low, high, BINS + 1)
