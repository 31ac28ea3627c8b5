"""The compiled loop of the stochastic rules."""

from typing import NamedTuple

import numpy as np

from samplegd.common.jit import compiled
from samplegd.glm.losses import IDENTITY, MULTINOMIAL, row_terms, softmax_row

SGD, MINIBATCH, MOMENTUM, NESTEROV, ADAM = range(5)
RULES = {"sgd": SGD, "minibatch": MINIBATCH, "momentum": MOMENTUM, "nesterov": NESTEROV, "adam": ADAM}
MOVE, GRADIENT, MEAN, SQUARES = range(4)  # a rule's state: the move so far, a batch's sum, and two running averages
KEEP, KEEP_SQUARES = 0.9, 0.99  # what the running averages keep at each step


class Pace(NamedTuple):
    """A rule, with the size of its batches and of its steps."""

    rule: int
    batch: int
    rate: float
    fade: float = np.inf  # the rate falls in a line, to reach zero after this many rows
    damped: bool = False  # shorten the step on a row of high leverage, so that it cannot overshoot
    earlier: int = 0  # the steps that the running averages have seen before this epoch


class Rows(NamedTuple):
    """A block in the coordinates that steps are taken in."""

    x: np.ndarray  # (outputs, n, coordinates)
    y: np.ndarray
    weight: np.ndarray
    eta: np.ndarray  # (outputs, n), before any move
    baseline: np.ndarray  # (outputs, n): taken from each row's weighted slope


@compiled
def run_steps(
    kind: int, link: int, shape: float, pace: Pace, rows: Rows, order: np.ndarray, seen: int, drift: np.ndarray,
    ridge: np.ndarray, state: np.ndarray,
) -> None:  # fmt: skip
    """Step on the rows in `order`, which follow `seen` others. A batch that is not full waits in `state`.

    Every step's gradient also has the term `drift + ridge * move`.
    """
    x, y, weight, eta, baseline = rows
    outputs, width = drift.shape
    slope, waiting = np.empty(outputs), seen % pace.batch
    for at, i in enumerate(order):
        size = 0.0
        for k in range(outputs):
            total, squares = eta[k, i], 0.0
            for j in range(width):
                total += state[MOVE, k, j] * x[k, i, j]
                squares += x[k, i, j] * x[k, i, j]
            slope[k], size = total, max(size, squares)
        if kind == MULTINOMIAL:
            softmax_row(int(y[i]), slope)
            slope[int(y[i])] -= 1
            curvature = 2 * np.abs(slope).max()
        else:
            _, slope[0], _, curvature, _ = row_terms(kind, link, shape, y[i], slope[0])
            curvature += abs(slope[0]) if link != IDENTITY else 0.0  # the curvature may grow along the step
        rate = pace.rate * (1 - (seen + at) / pace.fade)
        share = 1 / max(pace.batch, rate * size * weight[i] * curvature if pace.damped else 0.0)
        for k in range(outputs):
            push = share * (weight[i] * slope[k] - baseline[k, i])
            if pace.rule == SGD:  # in one loop, which is a third quicker
                for j in range(width):
                    state[MOVE, k, j] -= rate * (push * x[k, i, j] + drift[k, j] + ridge[k, j] * state[MOVE, k, j])
            else:
                for j in range(width):
                    state[GRADIENT, k, j] += push * x[k, i, j]
        waiting += 1
        if waiting == pace.batch and pace.rule != SGD:
            step(pace, seen + at + 1, drift, ridge, state)
            waiting = 0


@compiled
def step(pace: Pace, seen: int, drift: np.ndarray, ridge: np.ndarray, state: np.ndarray) -> None:
    """Step on the batch that ends after `seen` rows, and clear it. One that is not full counts for its share."""
    before, last = divmod(seen - 1, pace.batch)
    full, steps = (last + 1) / pace.batch, pace.earlier + before + 1
    rate = pace.rate * (1 - before * pace.batch / pace.fade)
    for k in range(len(drift)):
        move, g, mean, squares = state[MOVE, k], state[GRADIENT, k], state[MEAN, k], state[SQUARES, k]
        for j in range(len(g)):
            g[j] += full * (drift[k, j] + ridge[k, j] * move[j])
        if pace.rule == ADAM:
            young, younger = 1 - KEEP ** float(steps), 1 - KEEP_SQUARES ** float(steps)
            for j in range(len(g)):
                mean[j] += (1 - KEEP) * (g[j] - mean[j])
                squares[j] += (1 - KEEP_SQUARES) * (g[j] * g[j] - squares[j])
                g[j] = mean[j] / young / (np.sqrt(squares[j] / younger) + 1e-150)
        elif pace.rule >= MOMENTUM:
            ahead = 1 - KEEP if pace.rule == NESTEROV else 0.0
            for j in range(len(g)):
                mean[j] += (1 - KEEP) * (g[j] - mean[j])
                g[j] = mean[j] + ahead * (g[j] - mean[j])
        for j in range(len(g)):
            move[j] -= rate * g[j]
            g[j] = 0
