"""The working coordinates of a block's dense columns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Basis:
    """The dense working columns are `mix (x - shift)`, over the numeric features and then the target.

    The shift keeps a large mean out of the cross-products, and a missing value is 0 after it. The mix is unit lower
    triangular. It takes from a nearly dependent column what the earlier ones explain, which gives cross-products the
    accuracy of a QR factorisation.
    """

    shift: np.ndarray
    mix: np.ndarray | None = None

    @property
    def matrix(self) -> np.ndarray:
        return np.eye(len(self.shift)) if self.mix is None else self.mix

    def apply_mix(self, shifted: np.ndarray) -> None:
        if self.mix is not None:
            rows = np.flatnonzero(np.count_nonzero(self.mix, axis=1) > 1)
            shifted[rows] = self.mix[rows] @ shifted
