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
SMALL = ("very-wide", "small-formula", "small-absorb")  # with under a million rows, they have no lead to reach
RACED = [n for n, each in WORKLOADS.items() if n not in SMALL and any(e.kind == "in-memory" for e in each.entries)]
LEADS = {"lasso-cv": 5, "logistic": 4.5, "formula": 8, "absorb-one": 3, "shrink": 10}  # where the target is not 2
LEADS |= {"decimals": 1, "flights": 1.5, "sgd": 1}
BARE_READS = {
    "float32-zstd": 1.2, "small-files": 1.15, "categories": 7, "tall": 5, "wide": 7, "predict": 2, "evaluate": 2,
}  # fmt: skip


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

    yield from (lead(name, "in-memory", LEADS.get(name, 2)) for name in RACED)
    for name, most in BARE_READS.items():
        yield Target(name, "time over the bare read's", get(name) / get(name, READ.name), most=most)
    yield Target("very-wide", "CPU seconds", get("very-wide", key="cpu_seconds"), most=20)
    for name in ("absorb-one", "absorb-three", "absorb-poisson", "absorb-few-movers", "shrink"):
        yield Target(name, "peak memory, GB", get(name, key="peak_gb"), most=2)
    for key, words, most in (("seconds", "time", 10), ("peak_gb", "peak memory", 1.2)):
        ratio = get("absorb-scaling", key=key) / get("absorb-three", key=key)
        yield Target("absorb-scaling", f"{words} over that of a tenth of the rows", ratio, most=most)
    yield Target("formula", "peak memory, GB", get("formula", key="peak_gb"), most=1.5)
    for name, least in {
        "least-squares": 5,
        "logistic": 8,
        "pca": 8,
        "cold-least-squares": 2,
        "cold-logistic": 4,
    }.items():
        yield lead(name, "dask-ml", least)
    yield from (lead(name, "spark", 20) for name in ("least-squares", "logistic", "pca"))
    yield from (lead(name, ours.ONE_WORKER.name, 1.75) for name in ("least-squares", "logistic"))
    yield from (Target(name, "passes", get(name, key="passes"), most=most) for name, most in PASSES.items())
    for name in ("logistic", "poisson"):
        yield Target(name, "time over that of least squares", get(name) / get("least-squares"), most=1.35)
    yield from (Target(name, "peak memory, GB", get(name, key="peak_gb"), most=1.2) for name in MAIN)
    share = get("categories", key="private_gb") / get("categories", "in-memory", "private_gb")
    yield Target("categories", "private memory over glum's", share, most=0.25)
    yield growth("small-files", "seconds", "time over that of 40 files", 3)
    slower = get("small-files-categories") / get("categories")
    yield Target("small-files-categories", "time over that of 40 files", slower, most=3)
    yield growth("scaling", "seconds", "time over that of a tenth of the rows", 11)
    yield growth("scaling", "peak_gb", "peak memory over that of a tenth of the rows", 1.2)
    yield Target("in-memory", "seconds", get("in-memory"), most=0.05)
    yield Target("help", "seconds", get("help"), most=0.3)
    beyond = get("cold-small") - get("cold-small", ours.IMPORT_DASK_ML.name)
    yield Target("cold-small", "seconds beyond importing dask-ml", beyond, most=1)
