"""Write the weighted sample."""

from collections.abc import Iterator
from typing import Any

from samplegd.options import Options
from samplegd_jobs.fit_summary import cost_fact, data_facts, facts, pca_facts, sample_fact
from samplegd_jobs.job import COLUMNS, DATA, PLACES, Job, Record, Request, declared, out


def run(request: Request) -> Record:
    from samplegd_jobs.session import session

    options = request.build(Options)
    with session(request, rows=True, pca=True) as (data, runner, output):
        from samplegd.workflows.sample import sample

        return output.finish(sample(data, options, runner, output.parts), data)


def summary(record: Record) -> Iterator[Any]:
    picked = sample_fact(record["sample_rows"], record["matched"], record["moment_error"])
    yield facts([*data_facts(record), *pca_facts(record["pca"]), picked, cost_fact(record)])


JOB = Job(
    "sample",
    "Write a weighted sample that keeps the data's means and variances.\n\nThe output is Parquet: rows of the input, "
    "with the column sample_weight. With --target, rare outcomes are kept too.",
    ("sales/ --sample-size 50000 --out small", "users/ --target churned --out small"),
    (
        DATA,
        out("The folder for the picked rows."),
        *declared(
            Options, ["target", *COLUMNS, "missing", "weight", "family", "variance", "scale", "sample_size", "seed"]
        ),
        *declared(Options, ["state"]),
        *PLACES,
    ),
    run,
    summary,
)
