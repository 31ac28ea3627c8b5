"""The exact PCA of the encoded features, from the survey's cross-products."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from samplegd.glm.linalg import skipping_cholesky
from samplegd.options import SamplingOptions
from samplegd.scan.layout import Layout

WIDEST_FOR_DASK_ML = 2000
_BUILDING = threading.Lock()  # Dask swaps the warning filters as it builds a graph, and threads restore them wrongly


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

    @property
    def summary(self) -> PcaSummary:
        return PcaSummary(self.kept, self.ratios, self.engine)


def fewest(variances: np.ndarray, share: float) -> int:
    """Return the fewest components that explain `share` of the variance."""
    reached = np.cumsum(variances) >= (share - 1e-12) * variances.sum()
    return int(np.argmax(reached)) + 1 if len(variances) else 0


def principal_components(layout: Layout, features: np.ndarray, options: SamplingOptions, scheduler: Any) -> Components:
    """With a Dask `scheduler`, dask-ml computes the PCA there; without, or on very wide data, LAPACK does here."""
    if not len(features):
        return Components(features, np.zeros(0), np.zeros((0, 0)), np.zeros(0), 0, "none")
    scales = _scales(layout, features, options.scale)
    factor = scatter_factor(layout, features) / scales
    if scheduler is None or len(features) > WIDEST_FOR_DASK_ML:
        engine, (_, singular, axes) = "lapack", np.linalg.svd(factor, full_matrices=False)
    else:
        engine, (singular, axes) = "dask-ml", _dask_ml(factor, scheduler)
    moments = layout.moments
    count = min(len(features), moments.rows)
    variances = singular[:count] ** 2 * moments.rows / moments.weight / max(moments.rows - 1, 1)
    return Components(features, scales, _signed(axes[:count]), variances, fewest(variances, options.variance), engine)


def scatter_factor(layout: Layout, features: np.ndarray) -> np.ndarray:
    """Return `L`, with at least as many rows as columns, such that `LᵀL` is the features' centred cross-products."""
    deviations = layout.deviations(features)
    used = np.union1d([0], deviations.indices)
    factor = (deviations[used].T @ skipping_cholesky(layout.gram[np.ix_(used, used)], 1e-14)).T
    return factor * (layout.spreads[features] > 0)


def _scales(layout: Layout, features: np.ndarray, scale: str) -> np.ndarray:
    scales = np.ones(layout.moments.width)
    if scale == "standard":
        scales = layout.spreads
    elif scale == "minmax":
        scales[layout.numbers] = -layout.moments["ranges"].sum(axis=0)
    return np.where(scales[features] > 0, scales[features], 1)


def _dask_ml(factor: np.ndarray, scheduler: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values and axes of `factor`. It has the data's centred scatter, so these are the data's PCA.

    dask-ml's `PCA` class takes its scheduler only from Dask's global settings. `TruncatedSVD` builds the same exact
    decomposition and lets us say where it runs. It leaves out the last axis, which is orthogonal to all the others.
    """
    with _BUILDING:
        import dask.array as da
        from dask_ml.decomposition import TruncatedSVD

        svd = TruncatedSVD(factor.shape[1] - 1, algorithm="tsqr", compute=False).fit(da.from_array(factor, chunks=-1))
    singular, axes = da.compute(svd.singular_values_, svd.components_, scheduler=scheduler)
    freest = np.argmin((axes**2).sum(axis=0))  # the feature that lies most outside those axes
    last = (np.arange(factor.shape[1]) == freest) - axes[:, freest] @ axes
    last /= np.linalg.norm(last)
    return np.append(singular, np.linalg.norm(factor @ last)), np.vstack([axes, last])


def _signed(axes: np.ndarray) -> np.ndarray:
    """Each component's largest entry is positive, as in scikit-learn. The first one counts in a tie."""
    sizes = np.abs(axes)
    largest = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) - 1e-10, axis=1)
    return axes * np.sign(axes[np.arange(len(axes)), largest])[:, None]
