"""What a job needs of its survey, and the plan that a peek at the data makes of that."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samplegd.design.basis import Basis
from samplegd.design.encoding import Encoding
from samplegd.design.levels import Key
from samplegd.design.roles import Roles, too_many_levels
from samplegd.errors import InputError, listed
from samplegd.glm.families import Family
from samplegd.options import ColumnOptions, FamilyOptions, SamplingOptions, SplitOptions
from samplegd.sampling.candidates import InclusionRule
from samplegd.sampling.scores import Masses
from samplegd.scan.conditioning import refined
from samplegd.scan.dataset import Dataset
from samplegd.scan.derivatives import Derivatives
from samplegd.scan.layout import Layout
from samplegd.scan.moments import Moments
from samplegd.survey.memory import Budget
from samplegd.survey.target import looks_like_labels

MOST_CLASSES = 100


@dataclass(frozen=True)
class Needs:
    """What a job asks of its survey."""

    columns: ColumnOptions
    split: SplitOptions
    family: FamilyOptions
    sampling: SamplingOptions
    folds: int = 1
    exact_moments: bool = False  # the cross-products are reported or stored, so they need double precision
    candidates: bool = False  # keep rows for a sample
    all_columns: bool = False  # and with them, the columns that the model does not use
    pilot: Callable[[Layout, Family, Dataset], Derivatives | None] | None = None  # fits the peek's rows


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
    masses: Masses | None = None  # to expect
    rule: InclusionRule | None = None  # None if no sample is wanted
    pilot: Derivatives | None = None

    @property
    def float32(self) -> bool:
        """Whether the cross-products may be in single precision.

        They may if they only steer a fit that later passes verify, and rounding cannot decide what is aliased.
        """
        return bool(self.pilot and self.pilot.request.float32) and not (self.encoding.keys or self.needs.exact_moments)

    @property
    def sample_size(self) -> int:
        """The size of sample that was asked for, or else that suits the rows to expect."""
        encoding = self.encoding
        shape = encoding.dense, encoding.dense + len(encoding.keys), _outputs(encoding.classes)
        return self.needs.sampling.sample_size or self.budget.sample_size(self.rows, *shape)

    def expecting(self, moments: Moments) -> "Plan":
        """Return the plan for rows like those that `moments` are of: with their levels, classes, number and masses."""
        encoding = replace(self.encoding, keys=moments.keys, classes=moments.classes)
        return replace(self, encoding=encoding, rows=max(moments.rows, 1), masses=Masses.of(moments.totals))

    def grown(self, growth: float, most: int) -> "Plan":
        """Return the plan for `growth` times the rows, with the rule for a sample of at `most` this many."""
        plan = replace(self, rows=self.rows * growth, masses=self.masses and self.masses.times(growth))
        rule = InclusionRule.of(min(plan.sample_size, most), plan.rows) if self.needs.candidates else None
        return replace(plan, rule=rule)

    def better_basis(self, moments: Moments, limit: float) -> Basis | None:
        """Return a basis to survey under instead, if rounding errors in these moments are magnified above `limit`."""
        columns, family = self.needs.columns, self.encoding.family
        sizes = np.r_[np.diagonal(moments.gram)[: moments.dense], moments.residual[-1]]
        if not np.isfinite(sizes).all():
            name = [columns.weight, *self.encoding.design.dense, columns.target][int(np.argmin(np.isfinite(sizes)))]
            raise InputError(f"Column {name!r} has values too large to square, above about 1e150. Rescale it.")
        with_target = bool(family and family.least_squares)
        return refined(moments, self.encoding.basis, limit, with_target) if np.isfinite(limit) else None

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
        self.budget.check(dense, dense + len(keys), _outputs(classes), self.rule.size if self.rule else 0, widest)


def _outputs(classes: Sequence[str]) -> int:
    return len(classes) if len(classes) > 2 else 1
