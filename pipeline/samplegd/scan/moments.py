"""What a survey learns of some rows. All parts share one basis, so a merge lines up the levels and adds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from samplegd.design.levels import Key
from samplegd.glm.linalg import spread
from samplegd.glm.sums import Sums


@dataclass(frozen=True)
class Moments:
    keys: tuple[Key, ...]  # the levels, whose working columns follow the dense ones
    classes: tuple[str, ...]
    grams: np.ndarray  # (folds, width, width): the working columns' weighted cross-products
    residuals: np.ndarray  # (folds, width + 1): those of the target's residual with them, and last with itself
    outcomes: np.ndarray  # (outcomes, 1 + levels): rows in all, and in each level, by `survey.outcomes_of`
    outcome_weights: np.ndarray
    dropped: Counter[str]
    offset: float = 0.0  # the weighted sum of the offsets
    constant: float = 0.0  # of the log-likelihood
    ranges: np.ndarray | None = None  # (2, numbers): the least values, and the negatives of the greatest
    anchor: Sums | None = None  # at the pilot's coefficients

    @cached_property
    def gram(self) -> np.ndarray:
        return self.grams[0] if len(self.grams) == 1 else self.grams.sum(axis=0)

    @property
    def residual(self) -> np.ndarray:
        return self.residuals.sum(axis=0)

    def augmented(self) -> np.ndarray:
        """Return the cross-products of the working columns, and last of the target's residual."""
        return np.block([[self.gram, self.residual[:-1, None]], [self.residual]])

    @property
    def squares(self) -> np.ndarray:
        """The sums of squares that rows are scored by: of the dense columns, the target's residual, and the levels."""
        return np.insert(np.diagonal(self.gram), self.dense, self.residual[-1])

    @property
    def width(self) -> int:
        return self.grams.shape[-1]

    @property
    def dense(self) -> int:
        return self.width - len(self.keys)

    @property
    def rows(self) -> int:
        return int(self.outcomes[:, 0].sum())

    @property
    def weight(self) -> float:
        return float(self.gram[0, 0])

    def places(self, keys: Sequence[Key]) -> np.ndarray:
        """Where each working column goes, in a layout that has `keys`."""
        index = {key: self.dense + i for i, key in enumerate(keys)}
        return np.array([*range(self.dense), *(index[key] for key in self.keys)], np.intp)

    def arranged(self, keys: tuple[Key, ...], classes: tuple[str, ...]) -> "Moments":
        """With these levels and classes, which include the present ones. A pilot holds only for its own classes."""
        if (keys, classes) == (self.keys, self.classes):
            return self
        places, width = self.places(keys), self.dense + len(keys)
        outcomes = spread(self.outcomes, np.r_[0, places[self.dense :] - self.dense + 1], len(keys) + 1, 1)
        weights, anchor = self.outcome_weights, self.anchor if classes == self.classes else None
        if classes:
            order = np.array([classes.index(label) for label in self.classes], np.intp)
            outcomes, weights = (spread(a[: len(order)].T, order, len(classes), 1).T for a in (outcomes, weights))
        anchor = anchor and anchor.moved(lambda array, axes: spread(array, places, width, axes))
        grams, residuals = (
            spread(self.grams, places, width, 2),
            spread(self.residuals, np.r_[places, width], width + 1, 1),
        )
        return replace(
            self,
            keys=keys,
            classes=classes,
            grams=grams,
            residuals=residuals,
            outcomes=outcomes,
            outcome_weights=weights,
            anchor=anchor,
        )

    def seen(self) -> "Moments":
        """Without the levels and classes that no row has: a stored plan can name some that are gone."""
        levels = np.flatnonzero(self.outcomes[:, 1:].any(axis=0))
        rows = np.flatnonzero(self.outcomes[:, 0]) if self.classes else np.arange(len(self.outcomes))
        if (len(levels), len(rows)) == (len(self.keys), len(self.outcomes)):
            return self
        kept = np.r_[: self.dense, self.dense + levels]
        return replace(
            self,
            keys=tuple(self.keys[i] for i in levels),
            classes=tuple(self.classes[i] for i in rows) if self.classes else (),
            grams=self.grams[:, kept][:, :, kept],
            residuals=self.residuals[:, np.r_[kept, -1]],
            outcomes=self.outcomes[np.ix_(rows, np.r_[0, levels + 1])],
            outcome_weights=self.outcome_weights[rows],
            anchor=None,
        )


def merge(parts: Sequence[Moments]) -> Moments:
    keys = tuple(dict.fromkeys(key for part in parts for key in part.keys))
    classes = tuple(dict.fromkeys(label for part in parts for label in part.classes))
    return reduce(_add, (part.arranged(keys, classes) for part in parts))


def _add(a: Moments, b: Moments) -> Moments:
    return Moments(
        a.keys,
        a.classes,
        a.grams + b.grams,
        a.residuals + b.residuals,
        a.outcomes + b.outcomes,
        a.outcome_weights + b.outcome_weights,
        a.dropped + b.dropped,
        a.offset + b.offset,
        a.constant + b.constant,
        None if a.ranges is None or b.ranges is None else np.fmin(a.ranges, b.ranges),
        a.anchor.plus(b.anchor) if a.anchor and b.anchor else None,
    )
