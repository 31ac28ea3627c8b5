"""The project's speed and memory targets, as figures computed from the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import nan

from benchmarks import ours
from benchmarks.measure import Result
from benchmarks.workloads import READ, WORKLOADS

OURS = ours.TRAIN.name
MAIN = ("least-squares", "logistic", "poisson", "pca")
LEAST_SQUARES = ("least-squares", "pca", "float32-zstd", "narrow", "small-files", "one-file")
PASSES = {
    **dict.fromkeys(LEAST_SQUARES, 1.1),
    **dict.fromkeys(("logistic", "poisson", "tall", "medium", "unusual", "tweedie"), 1.15),
    **dict.fromkeys(("wide", "categories", "rare", "drift", "multinomial"), 2.15),
    "sorted": 2.5,
    "state": 0.1,
}
RACED = [name for name, each in WORKLOADS.items() if name != "sgd" and any(e.kind == "in-memory" for e in each.entries)]
RACED.remove("flights")  # it has under a million rows


def best(results: list[Result], workload: str, who: str) -> Result:
    """The entry of this name, or else the fastest of this kind, accurate ones first. Empty if none finished."""
    finished = [result for result in results if result["workload"] == workload and "failed" not in result]
    found = [r for r in finished if r["entry"] == who] or [r for r in finished if r["kind"] == who != OURS]
    return min(found, key=lambda result: (not result.get("accurate", True), result["seconds"]), default={})


def figure(results: list[Result], workload: str, who: str = OURS, key: str = "seconds") -> float:
    """NaN, if it was not measured."""
    value = best(results, workload, who).get(key)
    return nan if value is None else value


@dataclass(frozen=True)
class Target:
    workload: str
    words: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)


def targets(results: list[Result]) -> Iterator[Target]:
    get: Callable[..., float] = partial(figure, results)

    def lead(workload: str, who: str, least: float) -> Target:
        return Target(workload, f"speed against {who}", get(workload, who) / get(workload), least)

    def growth(workload: str, key: str, words: str, most: float) -> Target:
        return Target(workload, words, get(workload, key=key) / get("narrow", key=key), most=most)

    leads = {"lasso-cv": 5, "logistic": 4.5, "absorb-one": 3, "shrink": 10}
    yield from (lead(name, "in-memory", leads.get(name, 2)) for name in RACED)
    for name in ("absorb-one", "absorb-three", "absorb-poisson", "absorb-few-movers", "shrink"):
        yield Target(name, "peak memory, GB", get(name, key="peak_gb"), most=2)
    for key, words, most in (("seconds", "time", 10), ("peak_gb", "peak memory", 1.2)):
        ratio = get("absorb-scaling", key=key) / get("absorb-three", key=key)
        yield Target("absorb-scaling", f"{words} over that of a tenth of the rows", ratio, most=most)
    yield lead("formula", "in-memory", 8)
    yield Target("formula", "peak memory, GB", get("formula", key="peak_gb"), most=1.5)
    yield Target("evaluate", "time over the bare read", get("evaluate") / get("evaluate", READ.name), most=2)
    yield lead("sgd", "in-memory", 1)
    for name, least in {
        "least-squares": 5,
        "logistic": 8,
        "pca": 8,
        "cold-least-squares": 2,
        "cold-logistic": 4,
    }.items():
        yield lead(name, "dask-ml", least)
    yield from (lead(name, "spark", 20) for name in ("least-squares", "logistic", "pca"))
    yield from (lead(name, ours.ONE_WORKER.name, 1.7) for name in ("least-squares", "logistic"))
    yield from (Target(name, "passes", get(name, key="passes"), most=most) for name, most in PASSES.items())
    for name in ("logistic", "poisson"):
        yield Target(name, "time over that of least squares", get(name) / get("least-squares"), most=1.35)
    yield from (Target(name, "peak memory, GB", get(name, key="peak_gb"), most=1.5) for name in MAIN)
    share = get("categories", key="private_gb") / get("categories", "in-memory", "private_gb")
    yield Target("categories", "private memory over glum's", share, most=0.25)
    yield growth("small-files", "seconds", "time over that of 40 files", 3)
    slower = get("small-files-categories") / get("categories")
    yield Target("small-files-categories", "time over that of 40 files", slower, most=3)
    yield growth("scaling", "seconds", "time over that of a tenth of the rows", 11)
    yield growth("scaling", "peak_gb", "peak memory over that of a tenth of the rows", 1.2)
    yield Target("predict", "time over the bare read's", get("predict") / get("predict", READ.name), most=2)
    yield Target("in-memory", "seconds", get("in-memory"), most=0.05)
    yield Target("help", "seconds", get("help"), most=0.3)
    beyond = get("cold-small") - get("cold-small", ours.IMPORT_DASK_ML.name)
    yield Target("cold-small", "seconds beyond importing dask-ml", beyond, most=1)
