"""Write synthetic Parquet whose true coefficients are known.

Rows are drawn in blocks of a fixed size, each from its own seed. So they depend neither on the workers nor on how
they are cut into files.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit

from samplegd.data.outputs import PartWriter
from samplegd.engine.runner import Runner
from samplegd.examples.recipe import Recipe
from samplegd.result import Result

BLOCK_ROWS = 4096
GROUP_ROWS = 2**20  # pyarrow's own row group size
GROUP_BYTES = 2**27  # wide rows get shorter groups, which bounds a task's memory
MODEL_STREAM, PILOT_STREAM, ROW_STREAM = range(3)
MAIN_SHARE, THIN = 0.25, 0.005  # with unusual rows: the share of components that are main, and the size of the others


@dataclass(frozen=True)
class Category:
    """A categorical feature: how often each level occurs, and its effect."""

    labels: list[str]
    shares: np.ndarray
    effects: np.ndarray  # (levels, outputs); the first level is the reference


@dataclass(frozen=True)
class Truth:
    """The model behind the rows. It has one output, or one for each class after the first."""

    mixing: np.ndarray  # (columns, columns): turns independent normals into the centred features
    means: np.ndarray
    slopes: np.ndarray  # (columns, outputs)
    intercept: np.ndarray  # (outputs,)
    categories: list[Category]
    unusual: float


@dataclass(frozen=True)
class Generated(Result):
    """What was written, and its true coefficients as `train` names them. A multinomial's are nested by class."""

    rows: int
    files: int
    target: str
    recipe: Recipe
    intercept: float | dict[str, float]
    coefficients: dict[str, Any]
    parts: list[str]
    seconds: float


def generate(recipe: Recipe, runner: Runner, parts: PartWriter) -> Generated:
    """Draw a model and its rows, and write the files in parallel."""
    started, truth, files = time.perf_counter(), _truth(recipe), min(recipe.files, recipe.rows)
    write = partial(_write, recipe, truth, parts, files)
    written = runner.fetch(runner.fold(write, range(files), lambda lists: list(chain(*lists)), "generate"))
    seconds = time.perf_counter() - started
    return Generated(recipe.rows, files, "y", recipe, *_coefficients(recipe, truth), written, seconds)


def _truth(recipe: Recipe) -> Truth:
    """Draw the model: correlated features on different scales, and coefficients of a moderate total effect."""
    rng = np.random.default_rng([recipe.seed, MODEL_STREAM])
    width, outputs = recipe.columns, recipe.classes - 1 if recipe.family == "multinomial" else 1
    rotation, _ = np.linalg.qr(rng.standard_normal((width, width)))
    mixing = np.arange(1, width + 1)[:, None] ** -0.75 * rotation  # component k has variance k^-1.5
    scales = 10 ** rng.uniform(-1, 1, width)
    mixing *= scales / np.linalg.norm(mixing, axis=0)
    means = scales * rng.standard_normal(width)

    spread = 0.5 if recipe.family in ("poisson", "gamma", "tweedie") else 1.5  # a log link magnifies it
    slopes = rng.standard_normal((width, outputs)) / scales[:, None]
    slopes[rng.permutation(width)[: int(recipe.irrelevant * width)]] = 0
    slopes *= spread / np.linalg.norm(mixing @ slopes, axis=0)

    counts = np.geomspace(recipe.levels, min(10, recipe.levels), recipe.categories)[::-1]
    categories = [_category(round(count), outputs, spread / 4, rng) for count in counts]
    truth = Truth(mixing, means, slopes, -means @ slopes, categories, recipe.unusual)
    if recipe.family != "binomial":
        return truth
    pilot = np.random.default_rng([recipe.seed, PILOT_STREAM])  # rows on which to match the share of ones
    eta = np.concatenate([_features(truth, pilot)[2] for _ in range(8)])
    shift = brentq(lambda shift: expit(eta + shift).mean() - recipe.positive_share, -800, 800)
    return replace(truth, intercept=truth.intercept + shift)


def _category(count: int, outputs: int, spread: float, rng: np.random.Generator) -> Category:
    shares = 1 / np.arange(1, count + 1)
    effects = rng.normal(0, spread, (count, outputs))
    effects[0] = 0
    return Category(_labels("level", count), shares / shares.sum(), effects)


def _labels(stem: str, count: int) -> list[str]:
    """Return numbered labels, padded so that they sort in the order of their numbers."""
    return [f"{stem}{i:0{len(str(count - 1))}}" for i in range(count)]


def _features(
    truth: Truth, rng: np.random.Generator, shift: float = 0.0
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Draw one block's numbers (columns, rows), each category's codes, and the linear predictor (rows, outputs).

    `shift` moves every component by that many standard deviations.
    """
    components = rng.standard_normal((len(truth.means), BLOCK_ROWS)) + shift
    if truth.unusual:
        components[math.ceil(MAIN_SHARE * len(components)) :] *= np.where(
            rng.random(BLOCK_ROWS) < truth.unusual, 1, THIN
        )
    numbers = truth.mixing.T @ components + truth.means[:, None]
    codes = [rng.choice(len(category.shares), BLOCK_ROWS, p=category.shares) for category in truth.categories]
    effects = sum(category.effects[code] for category, code in zip(truth.categories, codes, strict=True))
    return numbers, codes, truth.intercept + numbers.T @ truth.slopes + effects


def _target(recipe: Recipe, eta: np.ndarray, rng: np.random.Generator) -> pa.Array:
    """Draw the target from the family's distribution. A multinomial's class comes from the Gumbel-max trick."""
    first = eta[:, 0]
    match recipe.family:
        case "gaussian":
            return pa.array(rng.normal(first))
        case "binomial":
            return pa.array(rng.binomial(1, expit(first)))
        case "poisson":
            return pa.array(rng.poisson(np.exp(first)))
        case "gamma":
            return pa.array(rng.gamma(2, np.exp(first) / 2))
        case "tweedie":  # a Poisson sum of exponentials, with mean mu and variance 2 mu^1.5
            root = np.exp(first / 2)
            return pa.array(rng.gamma(rng.poisson(root), root))
    scores = np.pad(eta, ((0, 0), (1, 0))) + rng.gumbel(size=(BLOCK_ROWS, recipe.classes))
    return pa.array(_labels("class", recipe.classes)).take(scores.argmax(axis=1))


def _block(recipe: Recipe, truth: Truth, index: int) -> pa.RecordBatch:
    rng = np.random.default_rng([recipe.seed, ROW_STREAM, index])
    numbers, codes, eta = _features(truth, rng, recipe.drift * (index * BLOCK_ROWS / recipe.rows - 0.5))
    target = _target(recipe, eta, rng)

    def holed(values: np.ndarray) -> pa.Array:
        return pa.array(values, mask=rng.random(BLOCK_ROWS) < recipe.missing if recipe.missing else None)

    columns = {f"x{j}": holed(values) for j, values in enumerate(numbers.astype(recipe.dtype, copy=False))}
    for j, category in enumerate(truth.categories):
        columns[f"c{j}"] = pa.array(category.labels).take(holed(codes[j]))
    return pa.record_batch({**columns, "y": target})


def _rows(recipe: Recipe, truth: Truth, start: int, stop: int) -> pa.RecordBatch:
    indices = range(start // BLOCK_ROWS, (stop - 1) // BLOCK_ROWS + 1)
    blocks = pa.concat_batches([_block(recipe, truth, index) for index in indices])
    return blocks.slice(start % BLOCK_ROWS, stop - start)


def _write(recipe: Recipe, truth: Truth, parts: PartWriter, files: int, index: int) -> list[str]:
    """Write file `index` of `files`, one row group at a time."""
    start, stop = (recipe.rows * i // files for i in (index, index + 1))
    step = max(BLOCK_ROWS, min(GROUP_ROWS, GROUP_BYTES // (8 * (recipe.columns + 2 * recipe.categories + 1))))
    groups = (_rows(recipe, truth, first, min(first + step, stop)) for first in range(start, stop, step))
    return [parts.write(index, "", _rows(recipe, truth, 0, 1).schema, groups, compression=recipe.compression)]


def _coefficients(recipe: Recipe, truth: Truth) -> tuple[Any, dict[str, Any]]:
    """Return the intercept, and the other coefficients by name."""
    names = [f"x{j}" for j in range(recipe.columns)]
    names += [f"c{j}={label}" for j, category in enumerate(truth.categories) for label in category.labels[1:]]
    values = np.vstack([truth.slopes, *(category.effects[1:] for category in truth.categories)])
    named = [dict(zip(names, output, strict=True)) for output in values.T.tolist()]
    if recipe.family != "multinomial":
        return truth.intercept.item(), named[0]
    classes = _labels("class", recipe.classes)
    intercepts = dict(zip(classes, [0.0, *truth.intercept.tolist()], strict=True))
    return intercepts, dict(zip(classes, [dict.fromkeys(names, 0.0), *named], strict=True))
