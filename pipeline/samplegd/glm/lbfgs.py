"""The memory of the L-BFGS method."""

from collections import deque
from collections.abc import Callable

import numpy as np


class InverseHessian:
    """L-BFGS's inverse Hessian: a first guess, corrected by how the gradient changed along the latest steps."""

    def __init__(self, guess: Callable[[np.ndarray], np.ndarray] = np.copy) -> None:
        self.guess = guess
        self.pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=20)

    def add(self, step: np.ndarray, change: np.ndarray) -> None:
        if step @ change > 0:
            self.pairs.append((step, change))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        shares = []
        for step, change in reversed(self.pairs):
            shares.append(step @ gradient / (step @ change))
            gradient = gradient - shares[-1] * change
        result = self.guess(gradient)
        if self.pairs:
            step, change = self.pairs[-1]
            result *= step @ change / (change @ self.guess(change))
        for (step, change), share in zip(self.pairs, reversed(shares), strict=True):
            result += (share - change @ result / (step @ change)) * step
        return result
