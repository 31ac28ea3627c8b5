"""The sums of Newton's equations over one shard, with the first factor eliminated.

With the rows' curvatures W, the first factor's indicators A and its ridge λ, the block `D = AᵀWA + λ` is diagonal.
Eliminating it leaves the weights `W̃ = W - WA D⁻¹ AᵀW` for the features X and the other factors' indicators Z. A segment
has all the rows of its levels, so it applies W̃ alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from samplegd.effects import kernels
from samplegd.effects.panel import Coding
from samplegd.effects.pruning import limit_signs
from samplegd.effects.shards import Segment, Shard
from samplegd.effects.spill import Kept
from samplegd.glm.block import Block
from samplegd.glm.families import CURVES, Family, Terms
from samplegd.glm.linalg import mirrored
from samplegd.glm.products import add_level_effects, add_level_sums

LANES = 12  # the most columns that one product with the Schur complement takes through the rows
LONGEST_STEP = 4.0  # of one level's own Newton step, where the link's scale is logarithmic

BySegment = list[tuple[slice, np.ndarray]]
"""Values for some of the first factor's levels."""


@dataclass(frozen=True)
class Coefficients:
    """Working coefficients of the features and the effects of all levels, or a step in them."""

    theta: np.ndarray  # (1, width)
    first: np.ndarray
    rest: np.ndarray

    @classmethod
    def of(cls, coding: Coding, theta: np.ndarray, effects: np.ndarray) -> Coefficients:
        return cls(theta, effects[: coding.sizes[0]], effects[coding.sizes[0] :])

    def dot(self, block: Block, groups: np.ndarray, coding: Coding, own: np.ndarray | None) -> np.ndarray:
        """Return the rows' (1, n) linear predictors without offsets. `own` has the segment's part of `first`."""
        eta = block.dot(self.theta)
        if own is not None:
            add_level_effects(groups[:1], own[None], eta)
        if coding.rest:
            add_level_effects(groups[1 : coding.factors], self.rest[None], eta)
        return eta


@dataclass(frozen=True)
class Request:
    """Where to expand the loss, and how."""

    coding: Coding
    family: Family
    at: Coefficients
    ridge: float  # of the first factor
    allowance: int
    expected: bool = False  # take the expected curvatures, even where the observed ones are positive
    from_targets: bool = False  # expand each row's loss halfway to its target, as IRLS starts

    def terms(self, block: Block, groups: np.ndarray, own: np.ndarray) -> Terms:
        """Return the rows' terms, whose `curvature` is the one to use."""
        family, eta = self.family, self.at.dot(block, groups, self.coding, own)
        if block.offset is not None:
            eta += block.offset
        if self.from_targets:
            means = family.mean(eta)
            halfway = CURVES[family.link].eta(np.maximum((block.y / means + 1) / 2, 0.1) * means)
            terms = family.terms(block.y, halfway, block.weights)
            return terms._replace(slope=terms.slope + terms.expected * (eta - halfway), curvature=terms.expected)
        terms = family.terms(block.y, eta, block.weights)
        observed = family.canonical or (family.link not in ("identity", "inverse") and _convex(family))
        return terms if observed and not self.expected else terms._replace(curvature=terms.expected)


def _convex(family: Family) -> bool:
    """Whether every row's loss is strictly convex, under a link that is neither the identity nor the inverse."""
    if family.name == "binomial":
        return family.link != "log"
    return family.name == "negative_binomial" or 1 <= family.shape <= 2


@dataclass(frozen=True)
class Sums:
    """What the client needs of an expansion. All but the last field add up over shards."""

    loss: float
    pearson: float
    decrement: float  # gᵀD⁻¹g, for the first factor's gradient g
    sizes: np.ndarray  # (width, width): XᵀWX
    explained: np.ndarray  # (width, width): XᵀWX - XᵀW̃X
    gradient: np.ndarray  # (width,), after the elimination
    cross: np.ndarray  # (rest, width + 1): ZᵀW̃X, and last the rest's gradient after the elimination
    diagonal: np.ndarray  # (rest, 3): see `kernels.add_diagonal`
    information: BySegment  # AᵀWA, if the first factor is shrunk

    @staticmethod
    def merge(parts: Sequence[Sums]) -> Sums:
        names = [each.name for each in fields(Sums)]
        return Sums(*(sum((getattr(part, n) for part in parts[1:]), getattr(parts[0], n)) for n in names))


@dataclass(frozen=True)
class Expanded:
    """A segment with its rows' curvatures, and for each of its levels `1 / D` and the own step `g / D`."""

    segment: Segment
    curvatures: list[Kept | None]  # None where they are the weights
    levels: Kept

    def rows(self) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
        for (block, groups), kept in zip(self.segment.rows(), self.curvatures, strict=True):
            yield block, groups, kept.load()["curvature"] if kept else block.weights


@dataclass(frozen=True)
class Expansion:
    """One shard's loss to second order. It stays on its worker."""

    segments: list[Expanded]
    sums: Sums

    def __sizeof__(self) -> int:
        return Shard([each.segment for each in self.segments]).__sizeof__() + self.sums.cross.nbytes


def expand(request: Request, shard: Shard) -> Expansion:
    """Return the shard's expansion. Its loss is not finite if some row's mean is out of range."""
    width, rest = request.at.theta.shape[1], request.coding.rest
    (sizes, explained), shared, segments = np.zeros((2, width, width)), np.zeros(rest), []
    sums = Sums(0.0, 0.0, 0.0, sizes, explained, np.zeros(width), np.zeros((rest, width + 1)), np.zeros((rest, 3)), [])
    with np.errstate(all="ignore"):
        for segment in shard.segments:
            expanded, sums = _expanded(request, segment, sums, shared)
            segments.append(expanded)
    return Expansion(segments, replace(sums, sizes=mirrored(sums.sizes)))


def _expanded(request: Request, segment: Segment, sums: Sums, shared: np.ndarray) -> tuple[Expanded, Sums]:
    """Add a segment to `sums`, whose arrays change in place. Its levels' means must be known before the rest's sums."""
    own, coding = request.at.first[segment.levels].copy(), request.coding
    totals, curvatures = np.zeros((segment.size, segment.width + 1)), list[Kept | None]()
    loss, pearson = sums.loss, sums.pearson
    for block, groups in segment.rows():
        terms = request.terms(block, groups, own)
        loss, pearson, curvature = loss + terms.loss, pearson + terms.pearson, terms.curvature[0]
        constant = request.family.least_squares
        block.add_gram(sums.sizes, block.weight if constant else curvature)
        kernels.add_dense_sums(groups[0], curvature, terms.slope[0], block.dense, totals)
        _add_sparse_sums(block, groups[:1], curvature, totals)
        sums.gradient[:] += block.sums(terms.slope)[0]
        curvatures.append(None if constant else Kept({"curvature": curvature.copy()}, request.allowance))
    totals[:, -1] += request.ridge * own
    inverse = np.divide(1, totals[:, 0] + request.ridge, out=np.zeros(segment.size), where=totals[:, 0] > 1e-290)
    means = totals * inverse[:, None]
    explained = totals.T @ means
    sums.explained[:] += explained[:-1, :-1]
    sums.gradient[:] -= explained[:-1, -1]
    sums.information.extend([(segment.levels, totals[:, 0].copy())] if request.ridge else [])
    for block, groups in segment.rows() if coding.rest else ():
        terms = terms if len(segment.runs) == 1 else request.terms(block, groups, own)
        rows = groups[0], groups[1 : coding.factors], terms.curvature[0]
        kernels.add_centred_sums(*rows, terms.slope[0], block.dense, means, sums.cross)
        _add_sparse_sums(block, *rows[1:], sums.cross)
        kernels.add_diagonal(*rows, inverse, shared, sums.diagonal)
    levels = Kept({"inverse": inverse, "step": means[:, -1].copy()}, request.allowance)
    decrement = sums.decrement + explained[-1, -1]
    return Expanded(segment, curvatures, levels), replace(sums, loss=loss, pearson=pearson, decrement=decrement)


def _add_sparse_sums(block: Block, factors: np.ndarray, curvature: np.ndarray, out: np.ndarray) -> None:
    """Add the weighted sums of the block's indicators and valued columns to the levels of these factors."""
    columns = [(codes, block.dense[0]) for codes in block.codes]
    if block.places is not None and block.values is not None:
        columns += zip(block.places, block.values, strict=True)
    for levels in factors:
        for places, values in columns:
            kernels.add_sparse_sums(levels, curvature, places, values, len(block.dense), out)


def schur_product(factors: int, vectors: np.ndarray, expansion: Expansion) -> np.ndarray:
    """Return `ZᵀW̃Z vectors`, for a model of this many `factors`."""
    products = []
    for part in np.array_split(vectors, -(-vectors.shape[1] // LANES), axis=1):
        padded = np.zeros((len(part), part.shape[1] + part.shape[1] % 2))  # fewer widths to compile
        padded[:, : part.shape[1]] = part
        out, columns = np.zeros_like(padded), (0,) * padded.shape[1]
        for each in expansion.segments:
            means = np.zeros((each.segment.size, padded.shape[1]))
            only = list(each.rows()) if len(each.curvatures) == 1 else None
            for _, groups, curvature in only or each.rows():
                kernels.gather_rest(groups[0], groups[1:factors], curvature, padded, means, columns)
            means *= each.levels.load()["inverse"][:, None]
            for _, groups, curvature in only or each.rows():
                kernels.scatter_rest(groups[0], groups[1:factors], curvature, padded, means, out, columns)
        products.append(out[:, : part.shape[1]])
    return np.hstack(products)


@dataclass(frozen=True)
class Completed:
    """The first factor's part of a Newton step, and how far the step moves any row's linear predictor."""

    first: BySegment
    toward: float  # the infinity that would fit the row perfectly
    otherwise: float

    @staticmethod
    def merge(parts: Sequence[Completed]) -> Completed:
        first = [own for part in parts for own in part.first]
        return Completed(first, max(part.toward for part in parts), max(part.otherwise for part in parts))


def complete(coding: Coding, family: Family, step: Coefficients, clip: bool, expansion: Expansion) -> Completed:
    """Substitute a `step` in the features and the rest back. With `clip`, no level's own part is too long."""
    first, toward, otherwise = [], 0.0, 0.0
    for each in expansion.segments:
        levels, sums = each.levels.load(), np.zeros((1, each.segment.size))
        for block, groups, curvature in each.rows():
            moves = step.dot(block, groups, coding, None)
            add_level_sums(groups[:1], moves * curvature, sums)
        alone = np.clip(levels["step"], -LONGEST_STEP, LONGEST_STEP) if clip else levels["step"]
        first.append((each.segment.levels, own := -alone - sums[0] * levels["inverse"]))
        for block, groups in () if family.least_squares else each.segment.rows():
            moves = step.dot(block, groups, coding, own)[0]
            outward = np.maximum(moves * limit_signs(family, block.y), 0)
            toward, otherwise = max(toward, outward.max()), max(otherwise, (np.abs(moves) - outward).max())
    return Completed(first, toward, otherwise)


def without_moved(coding: Coding, step: Coefficients, least: float, shard: Shard) -> Shard:
    """Return the shard without the rows that `step` moves by more than `least`."""

    def stays(own: np.ndarray, block: Block, groups: np.ndarray) -> np.ndarray:
        return np.abs(step.dot(block, groups, coding, own)[0]) <= least

    return Shard([each.where(partial(stays, step.first[each.levels].copy())) for each in shard.segments])


def joined(parts: BySegment, size: int) -> np.ndarray:
    """Return one vector over the first factor's levels."""
    whole = np.zeros(size)
    for levels, values in parts:
        whole[levels] = values
    return whole
