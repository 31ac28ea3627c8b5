"""Holdout metrics as sums that merge."""

from dataclasses import dataclass

import numpy as np

from samplegd.glm.families import Family

# The linear predictor is binned on an asinh scale around its training mean: fine where rows crowd, and wide in range.
BINS, BIN_UNIT, BIN_REACH = 1 << 16, 0.05, 10.0
ALL_BINS = 24 * BINS
ROWS, WEIGHT, LOSS, ABSOLUTE, SQUARED, CENTRED, CENTRED_SQUARED, RIGHT, NEW_ROWS, NEW_WEIGHT = range(10)


@dataclass
class Score:
    """One model's running sums over held-out rows."""

    family: Family
    centre: np.ndarray  # the mean linear predictor in training
    sums: np.ndarray
    histogram: np.ndarray  # each class's weight in each bin, for the binomial

    @classmethod
    def empty(cls, family: Family, centre: np.ndarray, models: int) -> "Score":
        """A search over many `models` gets coarser bins, so that their histograms stay small."""
        bins = min(BINS, ALL_BINS // models) if family.classifies and family.outputs == 1 else 0
        return cls(family, centre, np.zeros(10), np.zeros(2 * bins))

    def add(self, y: np.ndarray, eta: np.ndarray, weight: np.ndarray) -> None:
        """A class that training never saw has a `y` below 0. It is a wrong answer, with no probability to score."""
        family, sums = self.family, self.sums
        if family.classifies and (new := y < 0).any():
            sums[[NEW_ROWS, NEW_WEIGHT]] += new.sum(), weight[new].sum()
            y, eta, weight = y[~new], np.ascontiguousarray(eta[:, ~new]), weight[~new]
        sums[[ROWS, WEIGHT, LOSS]] += len(y), weight.sum(), family.terms(y, eta, weight).loss
        if family.outputs > 1:
            sums[RIGHT] += weight @ (eta.argmax(axis=0) == y)
        elif family.classifies:
            sums[RIGHT] += weight @ ((family.mean(eta)[0] > 0.5) == y)
            bins = len(self.histogram) // 2
            place = (np.arcsinh((eta[0] - self.centre) / BIN_UNIT) / BIN_REACH + 1) * (bins / 2)
            np.add.at(self.histogram, (np.clip(place, 0, bins - 1) + bins * y).astype(np.intp), weight)
        else:
            error, centred = y - family.mean(eta)[0], y - family.mean(self.centre)
            sums[ABSOLUTE:RIGHT] += np.stack([np.abs(error), error**2, centred, centred**2]) @ weight

    def plus(self, other: "Score") -> "Score":
        return Score(self.family, self.centre, self.sums + other.sums, self.histogram + other.histogram)

    def metrics(self) -> dict[str, float]:
        with np.errstate(all="ignore"):  # a holdout with one class has no AUC, and a constant one no R²
            mean = self.sums / self.sums[WEIGHT]
            values = {"deviance": 2 * mean[LOSS]}
            if self.family.classifies:
                values |= {"log_loss": mean[LOSS], "accuracy": self.sums[RIGHT] / self.sums[[WEIGHT, NEW_WEIGHT]].sum()}
            else:
                r2 = 1 - mean[SQUARED] / (mean[CENTRED_SQUARED] - mean[CENTRED] ** 2)
                values |= {"mae": mean[ABSOLUTE], "rmse": np.sqrt(mean[SQUARED]), "r2": r2}
            if len(self.histogram):
                negative, positive = self.histogram.reshape(2, -1)
                values["auc"] = positive @ (np.cumsum(negative) - negative / 2) / (positive.sum() * negative.sum())
        counts = {"rows": int(self.sums[ROWS] + self.sums[NEW_ROWS])}
        counts |= {"new_class_rows": int(self.sums[NEW_ROWS])} if self.sums[NEW_ROWS] else {}
        return counts | {name: float(value) for name, value in values.items()}
