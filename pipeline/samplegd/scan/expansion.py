"""The second-order Taylor expansion of the rows' loss around an *anchor*, which is a guess at the optimum.

Rows that are read at different times have different anchors. So each task writes its quadratic in powers of the
working coefficients themselves, as the `Sums` that it has at zero. Those of any anchors simply add up.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from samplegd.glm.families import Family
from samplegd.glm.linalg import padded
from samplegd.glm.sums import Sums
from samplegd.scan.derivatives import DerivativeRequest, Derivatives
from samplegd.scan.totals import Encoded, Total, Totals

EXPANSION = "expansion "  # begins the names of its totals
SQUARES = ("hessian", "information")


def expanding(family: Family, theta: np.ndarray, null: np.ndarray | None, float32: bool) -> Derivatives:
    """Return the derivatives that an expansion around `theta` needs. The rest is as in `DerivativeRequest`."""
    pearson = not family.fixed_dispersion
    return Derivatives(
        family, theta, DerivativeRequest(True, True, null=null, float32=float32, pearson_gradient=pearson)
    )


@dataclass(frozen=True)
class Anchor:
    """Where to expand the loss of the next rows, and what is known of that point."""

    derivatives: Derivatives
    rows: float  # that it was fitted to
    curvature: float  # of a row of weight 1, on average
    difficulty: float  # `K` in the error's forecast, which `survey.schedule` explains
    trusted: bool = False  # the quadratics alone have been seen to give a good next one

    @property
    def null(self) -> np.ndarray | None:
        """The guess at the null model, which all rows must share."""
        return self.derivatives.request.null

    def at(self, theta: np.ndarray, rows: float | None = None) -> Anchor:
        return replace(self, derivatives=replace(self.derivatives, theta=theta), rows=rows or self.rows)

    def in_double_precision(self) -> Anchor:
        request = replace(self.derivatives.request, float32=False)
        return replace(self, derivatives=replace(self.derivatives, request=request))


@dataclass(frozen=True)
class Expansion:
    """A quadratic in the working coefficients for each fold of the rows."""

    folds: tuple[Sums, ...]
    float32: bool  # some Hessian was gathered in single precision

    @classmethod
    def of(cls, totals: Mapping[str, Total]) -> Expansion | None:
        """Return None unless all the rows behind `totals` were expanded, with finite sums."""
        own = {name.removeprefix(EXPANSION): t.values for name, t in totals.items() if name.startswith(EXPANSION)}
        if not own or not all(np.isfinite(values).all() for name, values in own.items() if name != "null"):
            return None
        folds = []
        for k, (loss, pearson) in enumerate(own["losses"]):
            null_loss, slope, information = own["null"][k]
            null = Sums(null_loss, np.array([[slope]]), squares={"hessian": np.array([[[information]]])})
            squares = {name: own[name][k] for name in SQUARES if name in own}
            sums = Sums(loss, own["gradient"][k], pearson, squares=squares, pearson_gradient=own["pearson"][k])
            folds.append(replace(sums, null=null if np.isfinite(own["null"]).all() else None))
        return cls(tuple(folds), bool(own["float32"][0]))

    @property
    def whole(self) -> Sums:
        return reduce(Sums.plus, self.folds)


@dataclass
class Expanding:
    """One task's sums so far, and what the anchor says of the latest block's rows."""

    folds: list[Sums]  # empty once a class has turned up that the anchor does not know
    width: int
    eta: np.ndarray | float = np.nan
    curvature: np.ndarray = field(default_factory=lambda: np.zeros(0))  # weighted, and summed over pairs of classes


@dataclass(frozen=True)
class Expansions:
    """The statistic that gathers the totals of an `Expansion`."""

    anchor: Derivatives
    folds: int
    merge = staticmethod(Totals.merge)

    def empty(self) -> Expanding:
        return Expanding([self.anchor.empty() for _ in range(self.folds)], self.anchor.theta.shape[1])

    def update(self, state: Expanding, rows: Encoded) -> Expanding:
        anchor, block, state.width = self.anchor, rows.block, rows.block.width
        if len(rows.encoder.labels.index) > len(rows.encoder.encoding.classes):
            state.folds, state.eta = [], np.nan
            return state
        state.eta = eta = anchor.eta(block)
        terms = anchor.family.terms(block.y, eta, block.weights)
        if len(eta) == 1:
            state.curvature = terms.expected[0].copy() if anchor.family.canonical else terms.size[0]
        else:
            state.curvature = (block.weights - (terms.expected**2).sum(axis=0) / block.weights) / 2
        if block.fold is None:
            state.folds = [anchor.add(state.folds[0], block, eta, terms)]
        else:
            parts = (block.take(np.flatnonzero(block.fold == k)) for k in range(self.folds))
            state.folds = list(map(anchor.update, state.folds, parts, strict=True))
        return state

    def finish(self, state: Expanding) -> dict[str, Total]:
        if not state.folds:
            return {}
        k, theta = self.folds, padded(self.anchor.theta, (len(self.anchor.theta), state.width))
        folds = [self.anchor.finish(sums).moved(-theta) for sums in state.folds]
        nulls = [(n.loss, n.gradient.item(), n.information.item()) if (n := s.null) else [np.nan] * 3 for s in folds]
        totals = {
            "losses": Total(np.array([(s.loss, s.pearson) for s in folds]), (k, 2)),
            "null": Total(np.array(nulls), (k, 3)),
            "float32": Total(np.array([float(self.anchor.request.float32)]), (1,)),
            "gradient": Total(np.array([s.gradient for s in folds]), (k, len(theta), "columns")),
            "pearson": Total(np.array([s.pearson_gradient + 0 * theta for s in folds]), (k, len(theta), "columns")),
        }
        for name, square in folds[0].squares.items():
            totals[name] = Total(np.array([s.squares[name] for s in folds]), (k, len(square), "columns", "columns"))
        return {EXPANSION + name: total for name, total in totals.items()}
