"""The compiled loop of the stochastic rules."""

from typing import NamedTuple

import numpy as np

from samplegd.glm.losses import MULTINOMIAL, row_terms, softmax_row
from samplegd.glm.products import compiled

SGD, MINIBATCH, MOMENTUM, NESTEROV, ADAM = range(5)  # the order of `options.STOCHASTIC`
KEEP, KEEP_SQUARES = 0.9, 0.99  # what the running averages keep at each step


class Pace(NamedTuple):
    rule: int
    batch: int
    rate: float
    half: float  # the rate has halved after this many rows
    damped: bool  # shorten the step on a row of high leverage, so that it cannot overshoot


@compiled
def run_steps(
    kind: int, link: int, shape: float, pace: Pace, seen: int, order: np.ndarray, rows: np.ndarray, codes: np.ndarray,
    slots: np.ndarray, scales: np.ndarray, y: np.ndarray, weight: np.ndarray, eta: np.ndarray, before: np.ndarray,
    drift: np.ndarray, ridge: np.ndarray, free: np.ndarray, state: np.ndarray,
) -> None:  # fmt: skip
    """Step on the rows in `order`, a batch at a time. `eta` is at the start, and `state[0]` is the move since."""
    move, outputs, dense = state[0], len(drift), rows.shape[1]
    gradient, slope = np.zeros_like(move), np.empty(outputs)
    y, weight, eta = y[order], weight[order], eta[:, order]  # gathered apart from the loop, where misses can overlap
    for first in range(0, len(order), pace.batch):
        last = min(first + pace.batch, len(order))
        rate = pace.rate / (1 + (seen + first) / pace.half)
        for at in range(first, last):
            i = order[at]
            x, size = rows[i], 0.0
            for j in range(dense):
                size += x[j] * x[j]
            for k in range(outputs):
                total = eta[k, at]
                for j in range(dense):
                    total += move[k, j] * x[j]
                slope[k] = total
            for c in range(len(codes)):
                slot = slots[codes[c, i]] if codes[c, i] >= 0 else -1
                if slot >= 0:
                    size += scales[slot] ** 2
                    for k in range(outputs):
                        slope[k] += move[k, slot] * scales[slot]
            if kind == MULTINOMIAL:
                softmax_row(int(y[at]), slope)
                slope[int(y[at])] -= 1
                curvature = 0.5
            else:
                terms = row_terms(kind, link, shape, y[at], slope[0])
                slope[0], curvature = terms[1], terms[3]
            share = 1 / pace.batch
            for k in range(outputs):
                push = weight[at] * slope[k] - (before[k, i] if len(before) else 0.0)
                if pace.damped and pace.rule != ADAM:
                    bend = weight[at] * curvature + (abs(push) if link else 0.0)
                    share = 1 / max(pace.batch, rate * size * bend)
                push *= share
                for j in range(dense):
                    gradient[k, j] += push * x[j]
                for c in range(len(codes)):
                    slot = slots[codes[c, i]] if codes[c, i] >= 0 else -1
                    if slot >= 0:
                        gradient[k, slot] += push * scales[slot]
        _update(
            pace.rule,
            rate,
            (seen + last) / pace.batch,
            (last - first) / pace.batch,
            gradient,
            drift,
            ridge,
            free,
            state,
        )


@compiled
def _update(
    rule: int, rate: float, steps: float, full: float, gradient: np.ndarray, drift: np.ndarray, ridge: np.ndarray,
    free: np.ndarray, state: np.ndarray,
) -> None:  # fmt: skip
    """One step, which also clears `gradient`. `full` is the share of a batch that it is from."""
    for k in range(gradient.shape[0]):
        move, mean, squares, g = state[0, k], state[1, k], state[2, k], gradient[k]
        for j in range(len(g)):
            g[j] = (g[j] + full * (drift[k, j] + ridge[j] * move[j])) * free[k, j]
        if rule == ADAM:
            young, younger = 1 - KEEP ** max(steps, 1.0), 1 - KEEP_SQUARES ** max(steps, 1.0)
            for j in range(len(g)):
                mean[j] += (1 - KEEP) * (g[j] - mean[j])
                squares[j] += (1 - KEEP_SQUARES) * (g[j] * g[j] - squares[j])
                g[j] = mean[j] / young / (np.sqrt(squares[j] / younger) + 1e-150)
        elif rule >= MOMENTUM:
            ahead = 1 - KEEP if rule == NESTEROV else 0.0
            for j in range(len(g)):
                mean[j] += (1 - KEEP) * (g[j] - mean[j])
                g[j] = mean[j] + ahead * (g[j] - mean[j])
        for j in range(len(g)):
            move[j] -= rate * g[j]
            g[j] = 0
