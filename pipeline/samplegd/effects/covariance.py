"""The covariance of the features' coefficients beside large factors, with fixest's small-sample corrections."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from samplegd.effects.newton import Newton, Step
from samplegd.effects.panel import Coding, Panel
from samplegd.effects.position import Position
from samplegd.effects.sandwich import as_scores, meat, sandwich_root
from samplegd.effects.shards import Rows, Shard
from samplegd.effects.system import Expanded, Expansion, Request
from samplegd.glm.block import Block
from samplegd.glm.products import add_level_effects, add_level_sums


def covariance_root(newton: Newton, here: Position, step: Step, robust: bool) -> tuple[np.ndarray, dict[str, int]]:
    """Return the root of the users' coefficients' covariance, and the number of clusters in each clustering.

    With K parameters, a sandwich is scaled by n / (n - K), or if it is clustered by G / (G - 1) × (n - 1) / (n - K).
    There K leaves out the effects that are nested in the clusters.
    """
    panel, coding, rows = newton.panel, newton.coding, newton.panel.rows
    users = (newton.model.to_user @ newton.directions.matrix).T * newton.directions.estimated
    bread, parameters = step.reduced.hessian.whiten(users), len(users) + step.freedoms.sum()
    if not (robust or coding.clusters):
        fixed = newton.family.fixed_dispersion and coding.absorbed
        return bread * np.sqrt((rows - 1) / max(rows - parameters, 1) if fixed else step.dispersion), {}
    clusters = sorted(coding.clusters, key=lambda k: (k != 0, -coding.sizes[k]))
    keyed, names = 0 in clusters, [coding.groupings[k].name for k in clusters]
    features, rest = map(step.reduced.hessian.whiten, (newton.directions.working, -step.reduced.projections.T))
    scores = _Scores(here.request, features, rest, tuple(clusters))
    middle = meat(panel.runner, here.expansions, scores, [coding.sizes[k] for k in clusters], keyed, (rows, len(users)))
    panel.passes += 1
    parameters -= sum(panel.count(k) - 1 for k in _nested(panel))
    square = middle.square * middle.correction(names) * (rows - bool(clusters)) / max(rows - parameters, 1)
    return sandwich_root(square, bread), dict(zip(names, middle.counts, strict=True))


@dataclass(frozen=True)
class _Scores:
    """Gives each row's slope times its features, less what all the effects predict of those."""

    request: Request
    features: np.ndarray  # (scores, width)
    rest: np.ndarray  # (scores, the rest's levels)
    clusters: tuple[int, ...]

    def __call__(self, expansion: Expansion) -> Iterator[tuple[int, Iterable[Rows]]]:
        return ((each.segment.size, self._rows(each)) for each in expansion.segments)

    def _features(self, block: Block, groups: np.ndarray) -> np.ndarray:
        coding, values = self.request.coding, block.dot(np.vstack([self.features[:1], self.features]))
        if coding.rest:
            add_level_effects(groups[1 : coding.factors], self.rest, values[1:])
        return values

    def _rows(self, each: Expanded) -> Iterator[Rows]:
        segment, coding = each.segment, self.request.coding
        sums, own = np.zeros((len(self.features), segment.size)), self.request.at.first[segment.levels].copy()
        for block, groups, curvature in each.rows():
            values = self._features(block, groups)
            add_level_sums(groups[:1], values[1:] * curvature, sums)
        sums *= -each.levels.load()["inverse"]
        for block, groups in segment.rows():
            values = values if len(segment.runs) == 1 else self._features(block, groups)
            add_level_effects(groups[:1], sums, values[1:])
            values *= self.request.terms(block, groups, own).slope
            codes = [coding.codes(segment, groups, k) if k else groups[0] for k in self.clusters]
            yield as_scores(values), np.array(codes, np.int32).reshape(len(codes), len(block))


def _nested(panel: Panel) -> set[int]:
    """Return the absorbed factors of which each level lies within one cluster, in either clustering."""
    coding = panel.coding
    same = set(coding.absorbed) & set(coding.clusters)
    pairs = [(f, c) for f in coding.absorbed for c in coding.clusters if f not in same]
    owners = panel.fold(partial(_clusters_of_levels, coding, pairs), _agreed, "nesting") if pairs else []
    return same | {f for (f, _), own in zip(pairs, owners, strict=True) if own is not None}


Owners = list[np.ndarray | None]
"""For each factor and clustering, the cluster of each level or -1; None once some level has had two."""


def _clusters_of_levels(coding: Coding, pairs: Sequence[tuple[int, int]], shard: Shard) -> Owners:
    found: Owners = [np.full(coding.sizes[f], -1, np.int32) for f, _ in pairs]
    for segment in shard.segments:
        for _, groups in segment.rows():
            for k, (own, pair) in enumerate(zip(found, pairs, strict=True)):
                if own is not None:
                    levels, clusters = (coding.codes(segment, groups, each) for each in pair)
                    before, own[levels] = own[levels], clusters
                    found[k] = (
                        None if (((before >= 0) & (before != clusters)) | (own[levels] != clusters)).any() else own
                    )
    return found


def _agreed(parts: Sequence[Owners]) -> Owners:
    merged = list(parts[0])
    for part in parts[1:]:
        for k, (a, b) in enumerate(zip(merged, part, strict=True)):
            merged[k] = None if a is None or b is None or ((a != b) & (a >= 0) & (b >= 0)).any() else np.maximum(a, b)
    return merged
