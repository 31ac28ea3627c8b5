"""What a job needs of its survey, and the plan that a peek at the data makes of that."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from samplegd.design.basis import Basis
from samplegd.design.encoding import Encoding
from samplegd.design.levels import Key
from samplegd.design.roles import Roles, too_many_levels
from samplegd.errors import InputError, listed
from samplegd.glm.families import Family
from samplegd.options import ColumnOptions, FamilyOptions, SamplingOptions, SplitOptions
from samplegd.sampling.candidates import Guide, InclusionRule
from samplegd.sampling.pca import WIDEST_FOR_DASK_ML, principal_components
from samplegd.sampling.scores import Masses
from samplegd.scan.conditioning import refined
from samplegd.scan.dataset import Dataset
from samplegd.scan.expansion import Anchor
from samplegd.scan.layout import Layout
from samplegd.scan.moments import Moments
from samplegd.survey.memory import Budget
from samplegd.survey.target import looks_like_labels

MOST_CLASSES = 100
PCA_GROWTH = 5
# Random directions that estimate a leverage. With few, an unusual row is now and then taken for a usual one, which
# cannot change the answer of least squares.
DIRECTIONS, FEW_DIRECTIONS = 8, 2


WithRows = Callable[..., Any]
"""`with_rows(fn, *arguments)` returns `fn(candidates, *arguments)`, from the worker that holds the rows kept so far."""


class Anchors(Protocol):
    """How a job fits the rows so far."""

    def first(self, layout: Layout, family: Family, rows: Dataset) -> Anchor | None:
        """Return the fit of the peek's `rows`, if they give one."""

    def improved(self, anchor: Anchor, layout: Layout, with_rows: WithRows | None) -> Anchor:
        """Return a better anchor than the last, from the expansion in the `layout`'s moments."""


@dataclass(frozen=True)
class Needs:
    """What a job asks of its survey."""

    columns: ColumnOptions
    split: SplitOptions
    family: FamilyOptions
    sampling: SamplingOptions
    folds: int = 1
    exact_moments: bool = False  # the cross-products are reported or stored, so they need double precision
    pca: bool = False  # a PCA will follow, as one does if there are candidates
    candidates: bool = False  # keep rows for a sample
    unless_costly: bool = False  # but none where they cannot change the answer, and their PCA would cost more
    all_columns: bool = False  # keep with those rows the columns that the model does not use
    uniform: bool = False  # keep rows without regard to their values, to compare with
    anchors: Anchors | None = None  # the loss is to be expanded, around these
    corrected: bool = False  # the fit will be taken on to the full data's optimum
    tol: float = np.inf  # the distance that the expansion and the kept rows should leave


class WrongGuessError(Exception):
    """Some rows show that the plan has misjudged columns. A task raises it, and the survey is planned again."""

    def __init__(self, left_out: Mapping[str, str], numeric_target: bool = False) -> None:
        super().__init__(left_out, numeric_target)
        self.left_out, self.numeric_target = left_out, numeric_target


@dataclass(frozen=True)
class Plan:
    """What a peek at the data has settled. It may be wrong in ways that cost time, but never the answer."""

    needs: Needs
    roles: Roles
    encoding: Encoding
    budget: Budget
    numbers_as_labels: bool = False  # a numeric target is read as labels, for as long as its values allow
    rows: float = 0.0  # to expect
    guide: Guide | None = None
    rule: InclusionRule | None = None  # None if no sample is wanted
    anchor: Anchor | None = None
    pca_rows: int = 0  # behind the guide's directions

    @property
    def float32(self) -> bool:
        """Whether the cross-products may be in single precision.

        They may if they only steer a fit that rests on the expansion, and rounding cannot decide what is aliased.
        """
        allowed = bool(self.anchor and self.anchor.derivatives.request.float32)
        return allowed and not (self.encoding.keys or self.needs.exact_moments)

    @property
    def least_squares(self) -> bool:
        return bool(self.encoding.family and self.encoding.family.least_squares)

    @property
    def solved_directly(self) -> bool:
        """Whether to do without a PCA and a sample. On very wide least squares they take far longer than the answer."""
        return self.needs.unless_costly and self.least_squares and self.encoding.dense - 1 > WIDEST_FOR_DASK_ML

    @property
    def directions(self) -> np.ndarray | None:
        return self.guide.directions if self.guide else None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The dense columns, all the working columns, and the linear predictors."""
        encoding = self.encoding
        return encoding.dense, encoding.dense + len(encoding.keys), _outputs(encoding.classes)

    @property
    def sample_size(self) -> int:
        """The size of sample that was asked for, or else that suits the rows to expect."""
        return self.needs.sampling.sample_size or self.budget.sample_size(self.rows, *self.shape)

    def layout(self, moments: Moments) -> Layout:
        return Layout(moments, self.encoding.basis.over(moments.keys), self.encoding.design)

    def over(self, keys: tuple[Key, ...], classes: tuple[str, ...]) -> Plan:
        """Return the same plan for these levels and classes. An anchor holds only for its own classes."""
        old, guide, anchor = self.encoding, self.guide, self.anchor if classes == self.encoding.classes else None

        def moved(theta: np.ndarray) -> np.ndarray:
            return old.basis.rearranged(theta, old.keys, keys)

        if guide and guide.directions is not None and guide.directions.shape[1] > old.dense:
            guide = replace(guide, directions=moved(guide.directions))
        if guide:
            guide = replace(guide, masses=replace(guide.masses, columns=moved(guide.masses.columns[None])[0]))
        anchor = anchor and anchor.at(moved(anchor.derivatives.theta))
        return replace(self, encoding=replace(old, keys=keys, classes=classes), guide=guide, anchor=anchor)

    def expecting(self, moments: Moments, rows: float | None = None) -> Plan:
        """Return the plan for rows like those that `moments` are of, and as many, or else this many `rows`."""
        plan, count = self.over(moments.keys, moments.classes), max(moments.rows, 1)
        masses = Masses.of(moments.totals).times((rows or count) / count)
        return replace(plan, rows=rows or count, guide=Guide(masses, plan.directions))

    def guided(self, moments: Moments, with_rows: WithRows | None = None) -> Plan:
        """Return the plan for the rest of the rows, with the anchor and the PCA of those that `moments` are of.

        The PCA is made anew only once the rows have multiplied. The workers are waiting for it, so LAPACK does it here.
        """
        plan, needs = self.expecting(moments, max(self.rows, moments.rows)), self.needs
        layout = plan.layout(moments)
        if plan.guide and plan.rule and not needs.uniform and moments.rows > PCA_GROWTH * plan.pca_rows:
            components = principal_components(layout, layout.numbers, needs.sampling)
            count = FEW_DIRECTIONS if plan.least_squares and needs.corrected else DIRECTIONS
            guide = replace(plan.guide, directions=components.leverage_directions(layout, count, needs.split.seed))
            plan = replace(plan, guide=guide, pca_rows=moments.rows)
        return replace(
            plan,
            anchor=needs.anchors.improved(plan.anchor, layout, with_rows) if needs.anchors and plan.anchor else None,
        )

    def grown(self, growth: float, most: int) -> Plan:
        """Return the plan for `growth` times the rows, with the rule for a sample of at `most` this many."""
        guide = self.guide and replace(self.guide, masses=self.guide.masses.times(growth))
        plan, extra = replace(self, rows=self.rows * growth, guide=guide), self.rule.extra if self.rule else 0
        wanted = self.needs.candidates and not self.solved_directly
        rule = InclusionRule.of(min(plan.sample_size, most), plan.rows, extra) if wanted else None
        return replace(plan, rule=rule)

    def better_basis(self, moments: Moments, limit: float) -> Basis | None:
        """Return a basis to survey under instead, if rounding errors in these moments are magnified above `limit`."""
        columns, family = self.needs.columns, self.encoding.family
        sizes = np.r_[np.diagonal(moments.gram)[: moments.dense], moments.residual[-1]]
        if not np.isfinite(sizes).all():
            name = [columns.weight, *self.encoding.design.dense, columns.target][int(np.argmin(np.isfinite(sizes)))]
            raise InputError(f"Column {name!r} has values too large to square, above about 1e150. Rescale it.")
        with_target = bool(family and family.least_squares)
        basis, valued = self.encoding.basis, self.encoding.design.valued
        return refined(moments, basis, limit, with_target, valued) if np.isfinite(limit) else None

    def check(self, keys: Sequence[Key], classes: Sequence[str], rows: int | None = None) -> None:
        """Raise if these levels and classes, of all the `rows` or only of some, do not fit the plan.

        That is a `WrongGuessError`, or an `InputError` for what no new plan could mend.
        """
        family, dense, target = self.needs.family, self.encoding.dense, self.needs.columns.target
        counts = Counter(name for name, level in keys if level is not None)
        left_out = {n: why for n in counts if n in self.roles.optional and (why := too_many_levels(counts[n], rows))}
        if self.numbers_as_labels and not looks_like_labels(np.array(classes, float), family.family):
            raise WrongGuessError(left_out, numeric_target=True)
        binary = family.family == "binomial" or (family.family is None and family.positive is not None)
        if len(classes) > (2 if binary else MOST_CLASSES):
            takes = "a binomial target has two" if binary else f"the limit is {MOST_CLASSES}"
            raise InputError(f"Column {target!r} has the labels {listed(sorted(classes))}, but {takes}.")
        if left_out:
            raise WrongGuessError(left_out)
        widest = "".join(f"Column {name!r} has at least {count:,} levels." for name, count in counts.most_common(1))
        budget = replace(self.budget, standin=bool(self.needs.anchors) and not self.least_squares)
        budget.check(dense, dense + len(keys), _outputs(classes), self.rule.size if self.rule else 0, widest)


def _outputs(classes: Sequence[str]) -> int:
    return len(classes) if len(classes) > 2 else 1
