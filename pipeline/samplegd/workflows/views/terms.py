"""Each term's effect on the linear predictor, as a curve or by level, with its 95% interval."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from samplegd.design.factors import Factor, Grouping, Polynomial, Spline, Value
from samplegd.design.levels import MISSING
from samplegd.design.lookup import TermTable, term_tables
from samplegd.formula.syntax import spelled as spelled_expression
from samplegd.glm.covariance import DETERMINED
from samplegd.glm.inference import reach
from samplegd.model import Model
from samplegd.result import Record
from samplegd.workflows.views.scores import spelled

MOST_TERMS, MOST_LEVELS, MOST_SERIES, POINTS = 18, 40, 6, 100
SPREADS = 2.5  # standard deviations on each side of the mean, where nothing else tells a number's range


@dataclass(frozen=True, eq=False)
class TermEffects:
    """A model's terms as tables, and the estimates and intervals of linear functions of its coefficients."""

    model: Model
    strict: bool = True  # as in `term_tables`

    @cached_property
    def tables(self) -> list[TermTable]:
        return term_tables(self.model.predictor, self.strict)

    @property
    def width(self) -> int:
        return self.model.predictor.theta.shape[1]

    @cached_property
    def _covariance(self) -> list[np.ndarray] | None:
        """The covariance's root and its undetermined directions, each as (outputs, any, width)."""
        model = self.model
        if model.covariance is None:
            return None
        places, k = np.eye(len(model.predictor.means) + 1)[list(model.listed)], model.family.outputs
        parts = (
            each.reshape(len(each), k, len(places)) for each in (model.covariance.root, model.covariance.undetermined)
        )
        return [np.array([model.predictor.for_blocks(each[:, j] @ places) for j in range(k)]) for each in parts]

    def estimates(self, rows: sparse.csr_array) -> np.ndarray:
        """Return the estimate, and the interval's lower and upper end, of each row's function: (3, outputs, n)."""
        values, fit = (rows @ self.model.predictor.theta.T).T, self.model.fit
        errors = np.full(values.shape, np.nan)
        if self._covariance:
            errors, moves = (
                np.array([np.linalg.norm(rows @ own.T, axis=1) for own in each]) for each in self._covariance
            )
            errors[moves > DETERMINED] = np.nan
            errors *= reach(
                fit.get("df_tests", None if fit["robust"] or self.model.family.fixed_dispersion else fit["df_residual"])
            )
            if self.model.fit["intercept_std_error"] is None:  # absorbed effects span it
                errors[:, rows[:, [0]].toarray().ravel() != 0] = np.nan
        return np.array([values, values - errors, values + errors])

    def mean_of(self, factor: Value) -> float | None:
        """Return the mean of a number's expression in training, if the model holds it."""
        predictor, dense = self.model.predictor, self.model.predictor.design.dense
        if isinstance(factor, Polynomial):
            return factor.centres[0] if factor.centres else None
        if factor.name in dense:
            return float(predictor.means[dense.index(factor.name)])
        return predictor.input_means.get(factor.expression[1]) if factor.expression[0] in ("column", "date") else None

    @cached_property
    def shares(self) -> dict[str, dict[str | None, float]]:
        """Each grouping's levels' shares of the training weight."""
        return self.model.predictor._shares()


def range_of(factor: Value) -> tuple[float, float] | None:
    """Return the values that a spline or a polynomial was fitted over."""
    if isinstance(factor, Polynomial) and factor.centres and factor.scales:
        return factor.extent or _around(factor.centres[0], factor.scales[0])
    return factor.bounds if isinstance(factor, Spline) else None


def _around(mean: float, spread: float) -> tuple[float, float]:
    return mean - SPREADS * spread, mean + SPREADS * spread


def shown_terms(effects: TermEffects, spreads: Mapping[str, float]) -> list[TermTable]:
    """Return the terms to draw, in the model's order. Of many, they are those that move the predictions most."""
    fit, tables = effects.model.fit, effects.tables
    if len(tables) <= MOST_TERMS:
        return tables
    by_class = list(fit["coefficients"].values()) if effects.model.family.outputs > 1 else [fit["coefficients"]]
    names = iter(by_class[0])
    own = {term: list(itertools.islice(names, size)) for term, size in fit.get("term_sizes", {}).items()}

    def size(table: TermTable) -> float:
        columns = own.get(table.name, [table.name])
        return sum(((each.get(name) or 0) * spreads.get(name, 0)) ** 2 for each in by_class for name in columns)

    largest = {table.name for table in sorted(tables, key=size, reverse=True)[:MOST_TERMS]}
    return [table for table in tables if table.name in largest]


def axis_of(table: TermTable) -> Factor:
    """Return the factor that goes across a term's chart: its widest number, or else the grouping with most levels."""
    if table.numbers:
        return max(table.numbers, key=lambda factor: factor.width)
    return _most_levels(table)


def _most_levels(table: TermTable) -> Grouping:
    return table.groupings[int(np.argmax(list(map(len, table.levels))))]


def to_group_by(factor: Factor) -> Factor:
    """Return what a holdout's rows are grouped by, for this axis: its levels, or the plain value of its expression."""
    if isinstance(factor, Grouping):
        return factor
    expression = factor.expression
    return Value(expression[1] if expression[0] in ("column", "date") else spelled_expression(expression), expression)


def term_views(effects: TermEffects, spreads: Mapping[str, float], bars: Mapping[str, list[Record]]) -> Record:
    """Return what the report draws of the terms. `bars` has the holdout's groups of each `axis_of`, if there is one."""
    drawn = (_Panel(effects, table, spreads, bars).view() for table in shown_terms(effects, spreads))
    return {"terms": [view for view in drawn if view], "of": len(effects.model.predictor.design.terms)}


@dataclass(frozen=True)
class _Panel:
    """One term with all the terms that are part of it, such as `age` and `sex` for `age:sex`."""

    effects: TermEffects
    table: TermTable
    spreads: Mapping[str, float]
    bars: Mapping[str, list[Record]]

    def view(self) -> Record | None:
        axis = axis_of(self.table)
        if self.table.groupings and all(map(self._is_truth, self.table.numbers)):  # as in an event study
            axis = _most_levels(self.table)
        points = {each.name: self._points(each, each is axis) for each in self.table.factors}
        if not all(len(own) for own in points.values()):
            return None
        across = points.pop(axis.name)
        base = {name: own[0] for name, own in points.items()}
        base |= {axis.name: self._middle(axis, across)} if isinstance(axis, Value) else {}
        series = []
        for others in itertools.islice(itertools.product(*points.values()), MOST_SERIES):
            at = dict(zip(points, others, strict=True))
            name = ", ".join(f"{factor}={self._label(factor, value)}" for factor, value in at.items())
            series += self._series(
                name, at | {axis.name: across}, base if isinstance(axis, Value) else None, len(across)
            )
        sizes = dict(zip((each.name for each in self.table.groupings), map(len, self.table.levels), strict=True))
        lines = max(math.prod(sizes.get(name, len(own)) for name, own in points.items()), len(series))
        view: Record = {"term": self.table.name, "axis": axis.name, "series": series[:MOST_SERIES], "lines": lines}
        return view | (
            self._across_numbers(axis, across) if isinstance(axis, Value) else self._across_levels(axis, across)
        )

    def _series(self, name: str, at: Mapping[str, Any], base: Mapping[str, Any] | None, count: int) -> list[Record]:
        """Return the effect at some points, less that at the `base`, for each output that has one."""
        rows = self._rows(at, count) - self._rows(base, count) if base else self._rows(at, count)
        model, found = self.effects.model, self.effects.estimates(rows)
        names = (
            [f"class {label}, {name}".removesuffix(", ") for label in model.classes] if len(found[0]) > 1 else [name]
        )
        each = zip(names, found.swapaxes(0, 1), strict=True)
        return [
            {"name": label} | dict(zip(("effect", "lower", "upper"), own.tolist(), strict=True))
            for label, own in each
            if own[0].any() or len(names) == 1
        ]

    def _rows(self, at: Mapping[str, Any], count: int) -> sparse.csr_array:
        names, total = {each.name for each in self.table.factors}, sparse.csr_array((count, self.effects.width))
        for table in self.effects.tables:
            if names.issuperset(each.name for each in table.factors):
                own = {each.name: np.broadcast_to(at[each.name], count) for each in table.numbers}
                for each, levels in zip(table.groupings, table.levels, strict=True):
                    numbers = {level: k for k, level in enumerate(levels)}
                    own[each.name] = np.array(
                        [numbers.get(v, -1) for v in np.broadcast_to(np.array(at[each.name], object), count)]
                    )
                total += table.rows(own, count, self.effects.width)
        return total

    def _points(self, factor: Factor, across: bool) -> Sequence[Any]:
        """Return a grouping's commonest levels in order, or some values over a number's range."""
        if isinstance(factor, Grouping):
            levels, shares = self.table.levels[self.table.groupings.index(factor)], self.effects.shares[factor.name]
            kept = set(sorted(levels, key=lambda v: -shares.get(v, 0))[: MOST_LEVELS if across else MOST_SERIES])
            return [level for level in levels if level in kept]
        assert isinstance(factor, Value)
        if self._is_truth(factor):
            return [0.0, 1.0]
        if not (ends := self._range(factor, across)):
            return []
        return (
            np.linspace(*ends, POINTS).tolist()
            if across
            else [float(f"{x:.3g}") for x in np.linspace(*ends, 5)[[2, 1, 3]]]
        )

    def _bars(self, factor: Value) -> list[Record]:
        return [bar for bar in self.bars.get(to_group_by(factor).name, ()) if "upper" in bar]

    def _is_truth(self, factor: Factor) -> bool:
        """Say whether a number is only ever 0 or 1, by its type, its bars, or a variance that nothing else gives."""
        if not (isinstance(factor, Value) and factor.single):
            return False
        mean, spread = self.effects.mean_of(factor), self.spreads.get(factor.name)
        return (
            self.effects.model.fit.get("input_types", {}).get(factor.name) == "bool"
            or [(bar["lower"], bar["upper"]) for bar in self._bars(factor)] == [(0, 0), (1, 1)]
            or bool(mean is not None and spread and abs(spread**2 / (mean * (1 - mean) or 1) - 1) < 1e-9)
        )

    def _range(self, factor: Value, across: bool) -> tuple[float, float] | None:
        """A curve goes `across` all that it was fitted over, since it is in the thin tails that one goes wild."""
        fitted, bars = range_of(factor), self._bars(factor)
        if bars and not (fitted and across):
            least, most = fitted or (-np.inf, np.inf)
            if (low := max(bars[0]["lower"], least)) < (high := min(bars[-1]["upper"], most)):
                return low, high
        mean, spread = self.effects.mean_of(factor), self.spreads.get(factor.name)
        return fitted or (None if mean is None or not spread else _around(mean, spread))

    def _middle(self, factor: Value, across: Sequence[float]) -> float:
        """Return the value that a curve is measured from: 0 for a truth, and else the mean, or the middle."""
        mean = self.effects.mean_of(factor)
        if self._is_truth(factor):
            return 0.0
        if mean is None and (bars := self._bars(factor)):
            middles = [(bar["lower"] + bar["upper"]) / 2 for bar in bars]
            mean = float(np.average(middles, weights=[bar["exposure"] for bar in bars]))
        return (across[0] + across[-1]) / 2 if mean is None else mean

    def _label(self, name: str, value: Any) -> str:
        factor = next(each for each in self.table.factors if each.name == name)
        if isinstance(factor, Value):
            return spelled(value, factor.expression[0] == "date")
        return MISSING if value is None else value

    def _across_numbers(self, axis: Value, across: Sequence[float]) -> Record:
        if self._is_truth(axis):
            held, mean = {bar["upper"]: bar["exposure"] for bar in self._bars(axis)}, self.effects.mean_of(axis) or 0
            sizes = [held.get(0, 0), held.get(1, 0)] if held else [1 - mean, mean]
            return {"levels": ["0", "1"], "of": 2, "label": axis.name, "bars": sizes}
        expression = axis.expression
        logged = expression[0] == "log" and expression[1][0] == "column"
        scale = "log" if logged else "date" if expression[0] == "date" else "linear"
        bars = [[bar["lower"], bar["upper"], bar["exposure"]] for bar in self._bars(axis)]
        return {
            "x": across,
            "scale": scale,
            "label": expression[1][1] if logged else to_group_by(axis).name,
            "bars": bars,
        }

    def _across_levels(self, axis: Factor, across: Sequence[str | None]) -> Record:
        labels, shares = [MISSING if level is None else level for level in across], self.effects.shares[axis.name]
        held = {bar["level"]: bar["exposure"] for bar in self.bars.get(axis.name, ())}
        bars = [held.get(label, 0) for label in labels] if held else [shares.get(level, 0) for level in across]
        return {"levels": labels, "of": len(shares), "label": axis.name, "bars": bars}
