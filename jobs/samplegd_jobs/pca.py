"""Find the principal components."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from samplegd.options import Options, Spec
from samplegd_jobs.display import table
from samplegd_jobs.fit_summary import cost_fact, data_facts, facts, pca_facts
from samplegd_jobs.job import COLUMNS, DATA, OUTPUT, PLACES, Job, Record, Request, Setting, declared, out


def run(request: Request) -> Record:
    from samplegd_jobs.session import session

    options, scores = request.build(Options), request["scores"]
    with session(request, rows=scores, pca=True) as (data, runner, output):
        from samplegd.workflows.pca import pca

        return output.finish(pca(data, options, runner, output.parts if scores else None), data)


def summary(record: Record) -> Iterator[Any]:
    yield facts([*data_facts(record), *pca_facts(record), cost_fact(record)])
    ratios = record["explained_variance_ratio"]
    kept = zip(record["components"], record["explained_variance"], ratios, accumulate(ratios), strict=False)
    rows = [
        [f"pc{number}", _largest(record["columns"], axis), variance, f"{ratio:.1%}", f"{total:.1%}"]
        for number, (axis, variance, ratio, total) in enumerate(kept, 1)
    ]
    yield ""
    yield table(["component", "largest loadings", "variance", "share", "cumulative"], rows, left=2)


def _largest(columns: list[str], axis: list[float]) -> str:
    loadings = sorted(zip(columns, axis, strict=True), key=lambda pair: -abs(pair[1]))
    return ", ".join(f"{name} {loading:+.2f}" for name, loading in loadings[:3])


JOB = Job(
    "pca",
    "Find the principal components and the variance that they explain.",
    ("sensors/ --out components", "sensors/ --variance 0.99 --scale none --scores --out projected"),
    (
        DATA,
        out("The folder for the components."),
        Setting("scores", Spec("flag", OUTPUT, "Also write each row's projection, as Parquet."), False),
        *declared(Options, [*COLUMNS, "missing", "weight", "variance", "scale", "state"]),
        *PLACES,
    ),
    run,
    summary,
)
