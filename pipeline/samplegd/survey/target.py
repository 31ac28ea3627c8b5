"""Whether the target holds numbers or labels, and so which family it has."""

import numpy as np

from samplegd.data.schema import Column
from samplegd.design.levels import is_positive
from samplegd.errors import InputError, listed
from samplegd.glm.families import Family
from samplegd.options import ColumnOptions, FamilyOptions


def holds_labels(column: Column, columns: ColumnOptions, options: FamilyOptions) -> bool | None:
    """Return whether the target `column` holds labels, or None if that depends on its values."""
    named = options.positive is not None or column.name in columns.categorical
    if options.family not in (None, "binomial", "multinomial"):
        if column.kind in ("text", "binary") and not column.hive:
            raise InputError(f"Column {column.name!r} is text, but the {options.family} family needs numbers.")
        if named:
            raise InputError(
                f"The {options.family} family has no classes, so --positive and --categorical cannot apply."
            )
        return False
    numeric = column.kind == "number" or (options.family is None and column.kind in ("time", "null"))
    return None if numeric and not (named or column.categorical or options.family == "multinomial") else True


def looks_like_labels(values: np.ndarray, family: str | None) -> bool:
    """Whether a numeric target with these values holds labels. Those of a binomial do, unless they are rates."""
    binary = bool(((values == 0) | (values == 1)).all())
    return binary or (family == "binomial" and not ((values >= 0) & (values <= 1)).all())


def family_of(columns: ColumnOptions, options: FamilyOptions, classes: tuple[str, ...] | None) -> Family:
    """Return the family of a target that has these `classes`, or with None of a numeric one."""
    if classes is not None:
        _check_classes(str(columns.target), options, classes)
    default = "gaussian" if classes is None else "binomial" if len(classes) == 2 else "multinomial"
    family = Family.of(options.family or default, options, len(classes or ()))
    if family.name == "multinomial" and (columns.offset or columns.exposure):
        raise InputError("--offset and --exposure do not go with the multinomial family: it has no single link.")
    if columns.exposure and family.link in ("identity", "inverse"):
        raise InputError(
            f"--exposure multiplies the mean, which the {family.name} family's {family.link} link cannot do. "
            "For counts use --family poisson, and otherwise --link log."
        )
    return family


def _check_classes(target: str, options: FamilyOptions, classes: tuple[str, ...]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"Column {target!r} has only one class, the value {listed(classes)}, so there is nothing to learn."
        )
    if options.positive is not None and options.family == "multinomial":
        raise InputError("--positive does not go with the multinomial family, which predicts every class.")
    if options.positive is not None and not is_positive(classes[-1], options.positive):
        raise InputError(f"--positive {options.positive!r} is not a label of {target!r}: {listed(classes)}.")
