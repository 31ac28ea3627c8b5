"""What a survey learns of some rows. All parts share one basis, so a merge lines up the levels and adds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from samplegd.design.levels import Key
from samplegd.scan.expansion import EXPANSION
from samplegd.scan.totals import Total, Totals


@dataclass(frozen=True)
class Moments:
    """The `totals` of some rows, and the levels and classes that their axes stand for."""

    dense: int  # the number of dense working columns, which the levels' follow
    keys: tuple[Key, ...]
    classes: tuple[str, ...]
    dropped: Counter[str]  # the rows that were not used, by reason
    totals: Mapping[str, Total]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.totals[name].values

    @property
    def width(self) -> int:
        return self.dense + len(self.keys)

    @cached_property
    def gram(self) -> np.ndarray:
        """The working columns' weighted cross-products."""
        return self["grams"][0] if len(self["grams"]) == 1 else self["grams"].sum(axis=0)

    @property
    def residuals(self) -> np.ndarray:
        """For each fold, the products of the target's residual with each working column, and last with itself."""
        return np.c_[self["residuals"], self["residual_squares"]]

    @cached_property
    def residual(self) -> np.ndarray:
        return self.residuals.sum(axis=0)

    @cached_property
    def rows(self) -> int:
        return int(self["outcome_rows"].sum())

    @property
    def weight(self) -> float:
        return float(self.gram[0, 0])

    @property
    def level_rows(self) -> np.ndarray:
        return self["level_rows"].sum(axis=0)

    @property
    def mean_offset(self) -> float:
        return float(self["constants"][0]) / self.weight

    @property
    def likelihood_constant(self) -> float:
        return float(self["constants"][1])

    def arranged(self, keys: Sequence[Key], classes: Sequence[str]) -> Moments:
        """Return the same over these levels and classes. An expansion holds only for its own classes."""
        if (tuple(keys), tuple(classes)) == (self.keys, self.classes):
            return self
        levels = _places(keys, self.keys)
        order = _places(classes, self.classes) if classes else np.arange(len(self["outcome_rows"]))
        columns = np.r_[: self.dense, np.where(levels < 0, -1, self.dense + levels)]
        places = {"columns": columns, "levels": levels, "outcomes": order}
        same = tuple(classes) == self.classes
        totals = {n: total.taken(places) for n, total in self.totals.items() if same or not n.startswith(EXPANSION)}
        return Moments(self.dense, tuple(keys), tuple(classes), self.dropped, totals)

    def seen(self, keep_classes: bool = False) -> Moments:
        """Return the same without the levels and classes that no row has: a stored plan can name some that are gone."""
        keys = [key for key, rows in zip(self.keys, self.level_rows, strict=True) if rows]
        counts = zip(self.classes, self["outcome_rows"], strict=False)
        return self.arranged(keys, [label for label, rows in counts if rows or keep_classes])

    def without_expansion(self) -> Moments:
        return replace(self, totals={n: total for n, total in self.totals.items() if not n.startswith(EXPANSION)})


def _places(wanted: Sequence[object], known: Sequence[object]) -> np.ndarray:
    index = {item: place for place, item in enumerate(known)}
    return np.array([index.get(item, -1) for item in wanted], np.intp)


def merge_moments(parts: Sequence[Moments]) -> Moments:
    """Return the moments of all the parts' rows, over all their levels and classes."""
    keys = tuple(dict.fromkeys(key for part in parts for key in part.keys))
    classes = tuple(dict.fromkeys(label for part in parts for label in part.classes))
    totals = parts[0].arranged(keys, classes).totals
    for part in parts[1:]:  # one at a time, since wide ones are large
        totals = Totals.merge([totals, part.arranged(keys, classes).totals])
    return Moments(parts[0].dense, keys, classes, sum((part.dropped for part in parts), Counter()), totals)
