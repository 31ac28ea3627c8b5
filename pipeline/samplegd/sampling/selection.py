"""Pick the sample from the candidates, by what the PCA says of each row."""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.design.encoding import Encoder, Encoding
from samplegd.glm.block import Block
from samplegd.glm.linalg import bordered, random_axes
from samplegd.sampling.candidates import Candidates
from samplegd.sampling.pca import Components
from samplegd.sampling.raking import rake
from samplegd.sampling.scores import Masses, scores
from samplegd.scan.layout import Layout

UNIFORM_SHARE = 0.3  # of the sample, which is drawn without regard to scores
MIXES = 64  # random ones stand for many components, and give a leverage to within about a fifth


@dataclass(frozen=True)
class SampleSummary:
    """How closely a sample stands for the data."""

    rows: int
    moment_error: float  # the largest, in a standardised moment
    matched: str  # what the weights were made to match: covariance, variances, count, or all for the whole data


@dataclass(frozen=True)
class Sample:
    """The picked rows. They stay on the worker that picked them."""

    block: Block  # its weights add up to the full data's
    rows: np.ndarray  # which candidates these are
    summary: SampleSummary

    def __sizeof__(self) -> int:
        return self.block.__sizeof__()


def pick(
    candidates: Candidates, encoding: Encoding, layout: Layout, components: Components, size: int, tol: float
) -> Sample:
    """Pick `size` rows, or more if the levels need it, and rake their weights to within `tol`.

    Rows enter in the order of u / p, where p is a row's share of the scores, so a smaller sample is part of a larger
    one (priority sampling). A row's weight starts as one over its chance of having passed both stages.
    """
    block = candidates.rows
    if len(block) == layout.moments.rows <= size:
        return Sample(block, np.arange(len(block)), SampleSummary(len(block), 0.0, "all"))
    u, needed, outcome = candidates.u, candidates.first_in_cell, encoding.outcomes(block.y)
    for k in np.unique(outcome):
        needed[np.where(outcome == k, u, 1).argmin()] = True
    passed, residual = np.minimum(candidates.rule.chance(candidates.score), 1), Encoder(encoding, False).residual(block)
    masses = Masses.of(layout.moments.totals)
    masses = replace(masses, columns=masses.columns * layout.live[:-1], target=masses.target * layout.live[-1])
    score = scores(block, residual, outcome, encoding, masses, _leverage(block, layout, components))
    total = (score / np.maximum(passed, u)).sum() or 1
    p = UNIFORM_SHARE * block.weights / layout.moments.weight + (1 - UNIFORM_SHARE) * score / total
    order, count = np.argsort(np.where(needed, -1, u / p), kind="stable"), max(size, int(np.count_nonzero(needed)))
    rows, cut = np.sort(order[:count]), (u / p)[order[count]] if count < len(order) else np.inf
    return _weighted(block.take(rows), rows, np.maximum(np.minimum(passed, cut * p), u)[rows], encoding, layout, tol)


def pick_uniform(candidates: Candidates, encoding: Encoding, layout: Layout, size: int, tol: float | None) -> Sample:
    """Return a simple random sample, to compare with. Its weights are raked if there is a `tol`."""
    rows = np.sort(np.argsort(candidates.u)[: min(size, np.count_nonzero(candidates.u < candidates.rule.floor))])
    chances = np.full(len(rows), len(rows) / layout.moments.rows)
    return _weighted(candidates.rows.take(rows), rows, chances, encoding, layout, tol)


def _weighted(
    block: Block, rows: np.ndarray, chances: np.ndarray, encoding: Encoding, layout: Layout, tol: float | None
) -> Sample:
    """The target's moments are matched too, so for raking it joins the dense columns."""
    d, width, residual = len(block.dense), block.width, layout.residual
    order = np.r_[:d, width, d:width]
    gram = bordered(layout.gram, residual)[np.ix_(order, order)]
    with_target = block.with_columns(Encoder(encoding, grow=False).residual(block)[None])
    weights, error, matched = rake(with_target, block.weights / chances, gram, tol)
    return Sample(replace(block, weight=weights), rows, SampleSummary(len(block), error, matched))


def _leverage(block: Block, layout: Layout, components: Components) -> np.ndarray:
    """Return each row's leverage in the kept components plus its energy outside them. The mean is 1."""
    variances, kept, leverage = components.variances, components.kept, np.zeros(len(block))
    if not variances.any():
        return leverage
    rest = variances[kept:].mean() if variances[kept:].any() else 0
    spread = np.r_[variances[:kept], np.full(len(variances) - kept, rest)]
    live = spread > 1e-13 * variances[0]
    # Levels have a score of their own, so only the dense part is projected.
    axes = components.working(layout, slice(None))[live, : len(block.dense)] / np.sqrt(spread[live])[:, None]
    if len(axes) > 2 * MIXES:
        axes = random_axes(len(axes), MIXES, seed=len(axes)).T @ axes * np.sqrt(len(axes) / MIXES)
    for start in range(0, len(block), 4096):
        projected = axes @ block.dense[:, start : start + 4096]
        leverage[start : start + 4096] = np.einsum("ij,ij->j", projected, projected)
    return leverage / np.count_nonzero(live)
