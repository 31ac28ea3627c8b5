"""Clustered standard errors for a fit without absorbed effects, from two more passes over the data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samplegd.data.source import Partition
from samplegd.effects.levels import CodedReader, find_levels
from samplegd.effects.memory import check_room
from samplegd.effects.sandwich import as_scores, meat, sandwich_root
from samplegd.effects.shards import RUN_VALUES, Rows
from samplegd.errors import InputError
from samplegd.fit.fitting import Fit
from samplegd.formula.syntax import Grouped
from samplegd.glm.covariance import DETERMINED, Covariance
from samplegd.glm.families import Family


def clustered(fit: Fit, clusters: Sequence[Grouped]) -> Fit:
    """Return the fit with its covariance clustered, and fixest's corrections: G / (G - 1) and (n - 1) / (n - K)."""
    if fit.covariance is None or fit.variances is None:
        return fit
    study, layout, family = fit.study, fit.study.layout, fit.study.family
    root, free, width = fit.covariance.root, fit.covariance.undetermined, layout.moments.width
    if len(free) and family.outputs > 1:
        raise InputError(
            "--cluster-by cannot go with a multinomial whose classes are separated. Merge the rare levels."
        )
    found = sorted(zip(clusters, find_levels(study, clusters), strict=True), key=lambda pair: -len(pair[1]))
    clusters, levels = zip(*found, strict=True)
    check_room(study.runner, clusters, levels, 0, len(root))
    # The root is that of the inverse information, so in its coordinates the bread is the identity.
    whitening = layout.from_user(root.reshape(-1, width)).reshape(len(root), family.outputs, width)
    probe = layout.from_user(np.random.default_rng(0).uniform(1, 2, (1, len(free))) @ free) if len(free) else None
    scores = _Scores(CodedReader.of(study, levels), family, layout.from_user(fit.coefficients), whitening, probe)
    rows, sizes = layout.moments.rows - fit.separated_rows * (family.outputs == 1), list(map(len, levels))
    middle = meat(study.runner, study.source.partitions, scores, sizes, False, (rows, len(root)))
    scale = middle.correction([each.name for each in clusters]) * (rows - 1) / max(fit.df_residual, 1)
    bread = root / fit.dispersion if fit.dispersion > 0 else root
    covariance = Covariance(sandwich_root(middle.square * scale, bread), free)
    variances = np.where(np.isnan(fit.variances), np.nan, covariance.variances.reshape(fit.variances.shape))
    counts = {each.name: count for each, count in zip(clusters, middle.counts, strict=True)}
    return replace(fit, covariance=covariance, variances=variances, clusters=counts, passes=fit.passes + 2)


@dataclass(frozen=True)
class _Scores:
    """Reads a partition as one segment of scores."""

    read: CodedReader
    family: Family
    theta: np.ndarray
    whitening: np.ndarray  # (scores, outputs, width)
    probe: np.ndarray | None  # it moves the separated rows, which have left the fit

    def __call__(self, partition: Partition) -> Iterable[tuple[int, Iterable[Rows]]]:
        return [(0, self._rows(partition))]

    def _rows(self, partition: Partition) -> Iterator[Rows]:
        step = max(RUN_VALUES // (len(self.whitening) + 1), 1)
        for whole, clusters in self.read(partition):
            rows = np.arange(len(whole))
            if self.probe is not None:
                rows = rows[np.abs(whole.dot(self.probe)[0]) <= DETERMINED]
            for part in (rows[start : start + step] for start in range(0, len(rows), step)):
                block, own = (
                    (whole, clusters) if len(part) == len(whole) else (whole.take(part), clusters.take(part, 1))
                )
                slopes = self.family.terms(block.y, block.eta(self.theta), block.weights).slope
                values = np.zeros((len(self.whitening) + 1, len(block)))
                for k, slope in enumerate(slopes):
                    values[1:] += block.dot(self.whitening[:, k]) * slope
                yield as_scores(values), own
