"""Pick the sample from the candidates, by what the PCA says of each row."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from samplegd.data.source import Chunk
from samplegd.design.encoding import Encoder, Encoding
from samplegd.glm.block import Block
from samplegd.sampling import scores
from samplegd.sampling.candidates import Candidates
from samplegd.sampling.pca import Components
from samplegd.sampling.raking import rake
from samplegd.scan.layout import Layout
from samplegd.survey.sweep import Survey, outcomes_of

FLOOR = 0.3  # the share of the sample that is drawn without regard to scores


@dataclass(frozen=True)
class Sample:
    block: Block  # its weights add up to the full data's
    rows: np.ndarray  # which candidates these are
    chances: np.ndarray  # that each had of being picked
    moment_error: float
    matched: str  # what the weights were made to match: covariance, variances, count, or all for the whole data

    def __sizeof__(self) -> int:
        return self.block.__sizeof__()

    def record(self) -> dict[str, object]:
        return {"rows": len(self.block), "moment_error": self.moment_error, "matched": self.matched}


def encoded(candidates: Candidates, encoding: Encoding) -> Block:
    batch = pa.concat_batches(candidates.table.to_batches())
    return next(Encoder(encoding, grow=False).encode(Chunk(batch, candidates.ids), persist=True, split=False))


def pick(found: Survey, encoding: Encoding, layout: Layout, components: Components, size: int, tol: float) -> Sample:
    """`size` rows, more only if the levels need it. A smaller sample is part of a larger one.

    Rows enter in the order of u / p, and a row's weight is one over its chance of having passed both stages.
    """
    candidates = found.caught
    block = encoded(candidates, encoding)
    if len(block) == layout.moments.rows <= size:
        return Sample(block, np.arange(len(block)), np.ones(len(block)), 0.0, "all")
    u, needed = candidates.u, candidates.standing_for_levels
    outcome = outcomes_of(encoding, block.y)
    for k in np.unique(outcome):
        needed[np.where(outcome == k, u, 1).argmin()] = True
    caught = np.minimum(candidates.net.chance(candidates.score), 1)
    residual, totals = Encoder(encoding, grow=False).residual(block) * layout.live[-1], _totals(layout)
    score = scores.scores(block, residual, outcome, encoding, *totals, _leverage(block, layout, components))
    total = (score / np.maximum(caught, u)).sum() or 1
    p = FLOOR * block.weights / layout.moments.weight + (1 - FLOOR) * score / total
    order = np.argsort(np.where(needed, -1, u / p), kind="stable")
    count = max(size, int(np.count_nonzero(needed)))
    cut = (u / p)[order[count]] if count < len(order) else np.inf
    rows = np.sort(order[:count])
    chances = np.maximum(np.minimum(caught, cut * p), u)[rows]
    picked = block.take(rows)
    weights, error, matched = _raked(picked, picked.weights / chances, encoding, layout, tol)
    return Sample(replace(picked, weight=weights), rows, chances, error, matched)


def pick_uniform(found: Survey, encoding: Encoding, layout: Layout, size: int) -> Sample:
    """A simple random sample with plain weights, to compare with."""
    candidates = found.caught
    rows = np.sort(np.argsort(candidates.u)[: min(size, np.count_nonzero(candidates.u < candidates.net.floor))])
    picked = encoded(candidates, encoding).take(rows)
    weights, error, matched = _raked(picked, picked.weights, encoding, layout, None)
    chances = np.full(len(rows), len(rows) / layout.moments.rows)
    return Sample(replace(picked, weight=weights), rows, chances, error, matched)


def _totals(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    squares = np.insert(np.diagonal(layout.gram), layout.moments.dense, layout.residual[-1])
    return squares, layout.moments.outcome_weights


def _raked(
    block: Block, weights: np.ndarray, encoding: Encoding, layout: Layout, tol: float | None
) -> tuple[np.ndarray, float, str]:
    """The target's moments are matched too, so it joins the dense columns."""
    d, width, residual = len(block.dense), block.width, layout.residual
    order = np.r_[:d, width, d:width]
    gram = np.block([[layout.gram, residual[:-1, None]], [residual]])[np.ix_(order, order)]
    return rake(block.with_columns(Encoder(encoding, grow=False).residual(block)[None]), weights, gram, tol)


def _leverage(block: Block, layout: Layout, components: Components) -> np.ndarray:
    """Return each row's leverage in the kept components plus its energy outside them, as a share of the total."""
    variances, kept, leverage = components.variances, components.kept, np.zeros(len(block))
    if not variances.any():
        return leverage
    rest = variances[kept:].mean() if variances[kept:].any() else 0
    spread = np.r_[variances[:kept], np.full(len(variances) - kept, rest)]
    live = spread > 1e-13 * variances[0]
    axes = components.working(layout, slice(None))[live] / np.sqrt(spread[live])[:, None]
    for rows in np.array_split(np.arange(len(block)), len(block) // 4096 + 1):
        projected = block.take(rows).dot(axes)
        leverage[rows] = np.einsum("ij,ij->j", projected, projected)
    return leverage / (np.count_nonzero(live) * layout.moments.weight)
