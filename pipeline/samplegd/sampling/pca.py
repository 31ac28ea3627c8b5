"""The exact PCA of the encoded features, from the survey's cross-products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samplegd.engine.runner import Runner
from samplegd.glm.linalg import random_axes, skipping_cholesky
from samplegd.options import SamplingOptions
from samplegd.sampling.svd import svd, svd_graph
from samplegd.scan.layout import Layout

WIDEST_FOR_DASK_ML = 2000
NO_VARIANCE = 1e-12  # of the first component's


@dataclass(frozen=True)
class PcaSummary:
    """What a job's record says of its PCA."""

    n_components: int
    explained_variance_ratio: np.ndarray
    engine: str


@dataclass(frozen=True)
class Components:
    """A PCA, of which the first `kept` components explain the share of variance that was asked for."""

    features: np.ndarray  # the features that the PCA is of
    scales: np.ndarray  # what each was divided by
    axes: np.ndarray  # (components, features)
    variances: np.ndarray
    kept: int
    engine: str

    @property
    def ratios(self) -> np.ndarray:
        return self.variances / (self.variances.sum() or 1)

    def working(self, layout: Layout, components: slice) -> np.ndarray:
        """Return the working coefficients that give these components' scores, as (components, width)."""
        return np.ascontiguousarray((layout.deviations(self.features) @ (self.axes[components] / self.scales).T).T)

    def leverage_directions(self, layout: Layout, most: int, seed: int) -> np.ndarray:
        """Return at `most` so many random directions in the whitened components, as working coefficients.

        A row's squares along them add up to about its leverage, scaled to a mean of 1. A row that departs from a
        component without variance gets a huge one. The mix is drawn among the features, so that it is the same
        whichever axes were found for components of equal variance.
        """
        count, least = len(self.features), NO_VARIANCE * (self.variances.max(initial=0) or 1)
        mix = random_axes(count, min(count, most), seed).T
        share = len(mix) / max(count, 1) * (int(np.count_nonzero(self.variances > least)) or 1)
        whitening = mix @ self.axes.T / np.sqrt(share * np.maximum(self.variances, least))
        directions = whitening @ self.working(layout, slice(None))
        return directions if len(layout.basis.replaced) else np.ascontiguousarray(directions[:, : layout.moments.dense])

    @property
    def summary(self) -> PcaSummary:
        return PcaSummary(self.kept, self.ratios, self.engine)


def fewest(variances: np.ndarray, share: float) -> int:
    """Return the fewest components that explain `share` of the variance."""
    reached = np.cumsum(variances) >= (share - 1e-12) * variances.sum()
    return int(np.argmax(reached)) + 1 if len(variances) else 0


def principal_components(
    layout: Layout,
    features: np.ndarray,
    options: SamplingOptions,
    runner: Runner | None = None,
    grams: Sequence[np.ndarray] = (),
) -> Components:
    """With a `runner`, dask-ml computes the PCA there; without, or on very wide data, LAPACK does here.

    `grams` are the cross-products of parts of the rows. Each gives one block of the array that dask-ml decomposes.
    """
    if not len(features):
        return Components(features, np.zeros(0), np.zeros((0, 0)), np.zeros(0), 0, "none")
    scales = _scales(layout, features, options.scale)
    if runner is None or len(features) > WIDEST_FOR_DASK_ML:
        factor = scatter_factor(layout, features, layout.gram) / scales
        engine, (_, singular, axes) = "lapack", np.linalg.svd(factor, full_matrices=False)
    else:
        factors = [scatter_factor(layout, features, gram) / scales for gram in grams or [layout.gram]]
        graph = svd_graph(len(factors), factors[0].shape)
        engine, (singular, axes) = "dask-ml", runner.fetch(runner.submit(svd, graph, factors))
    moments = layout.moments
    count = min(len(features), moments.rows)
    variances = singular[:count] ** 2 * moments.rows / moments.weight / max(moments.rows - 1, 1)
    return Components(features, scales, _signed(axes[:count]), variances, fewest(variances, options.variance), engine)


def prepare(parts: int, numbers: int) -> None:
    """Do ahead of time what the PCA of so many `numbers` can do without the rows: load dask-ml, and build its graph."""
    if 0 < numbers <= WIDEST_FOR_DASK_ML:
        svd_graph(parts, (numbers + 1, numbers))


def scatter_factor(layout: Layout, features: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Return a tall `L` such that `LᵀL` is the features' scatter around their overall means, in the rows of `gram`."""
    deviations = layout.deviations(features)
    used = np.union1d([0], deviations.indices)
    gram = gram[np.ix_(used, used)] * np.outer(layout.live[used], layout.live[used])
    factor = (deviations[used].T @ skipping_cholesky(gram, 1e-14)).T
    return factor * (layout.spreads[features] > 0)


def _scales(layout: Layout, features: np.ndarray, scale: str) -> np.ndarray:
    scales = np.ones(layout.moments.width)
    if scale == "standard":
        scales = layout.spreads
    elif scale == "minmax":
        scales[layout.numbers] = -layout.moments["ranges"].sum(axis=0)
    return np.where(scales[features] > 0, scales[features], 1)


def _signed(axes: np.ndarray) -> np.ndarray:
    """Each component's largest entry is positive, as in scikit-learn. The first one counts in a tie."""
    sizes = np.abs(axes)
    largest = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) - 1e-10, axis=1)
    return axes * np.sign(axes[np.arange(len(axes)), largest])[:, None]
