"""What an entry is, and the form in which every entry gives its answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.datasets import Data

INTERCEPT, MISSING = "(intercept)", "(missing)"

Answer = dict[str, Any]
"""JSON values: what the workload's check reads, `passes` if known, and `seconds` if only a part of the call counts."""

Call = Callable[[], Answer]


@dataclass(frozen=True)
class Entry:
    """One way to do a workload."""

    name: str
    kind: str  # samplegd, in-memory, dask-ml, spark, h2o or baseline
    setup: Callable[[Data, Path], Call]  # untimed; given the data and a scratch folder, it returns the timed call
    workers: int = 0  # of the Dask cluster that is started beforehand
    once: bool = False  # too slow to repeat: warmed up on one file, then timed once


def named(names: Iterable[str], intercept: Any, coefficients: Iterable[Any]) -> dict[str, Any]:
    return {"intercept": float(intercept), "coefficients": dict(zip(names, map(float, coefficients), strict=True))}


def flat(answer: Answer) -> dict[str, float]:
    """Intercepts and coefficients under the reference's names, which for several classes are `class:feature`."""
    intercept, coefficients = answer["intercept"], answer["coefficients"]
    if not isinstance(intercept, dict):
        return {INTERCEPT: intercept, **coefficients}
    by_class = {label: {INTERCEPT: intercept[label], **coefficients[label]} for label in intercept}
    return {f"{label}:{name}": value for label, values in by_class.items() for name, value in values.items()}
