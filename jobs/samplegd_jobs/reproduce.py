"""Rerun the paper's experiment, or the tutorial's."""

from collections.abc import Iterator
from typing import Any

from samplegd.errors import InputError, nearest
from samplegd.options import SAMPLE, STORAGE, Options, Spec
from samplegd.report import REPORT
from samplegd.report import reproduction_words as words
from samplegd_jobs.display import table
from samplegd_jobs.job import OUTPUT, Job, Record, Request, Setting, declared, out
from samplegd_jobs.report import finish_with_report

NAMES = ("paper", "housing")


def run(request: Request) -> Record:
    from samplegd.engine.runner import LocalRunner
    from samplegd_jobs.session import claim_output

    name, data, seed = request["name"], request["data"], request.build(Options).seed
    if name not in NAMES:
        raise InputError(f"There is no reproduction {name!r}. {nearest(name, NAMES)}")
    if name == "paper" and data is not None:
        raise InputError("--data is for housing: the paper's data is generated.")
    values = {key: value for key, value in request.values.items() if value is not None or key != "data"}
    with claim_output(
        Request(request.job, values | {"out": request["out"] or f"out/{name}"}), names=[REPORT]
    ) as output:
        from samplegd.examples.reproduce.housing import load_housing, reproduce_housing
        from samplegd.examples.reproduce.paper import reproduce_paper

        if name == "paper":
            return finish_with_report(output, reproduce_paper(LocalRunner(), seed))
        frame = load_housing(data, request["storage_options"])
        return finish_with_report(output, reproduce_housing(frame, LocalRunner(), seed))


def summary(record: Record) -> Iterator[Any]:
    yield words.verdict(record)
    paper = (words.published_rows, words.descent_rows, words.selection_rows)
    for rows in paper if record["name"] == "paper" else (words.ending_rows,):
        yield ""
        yield table(*rows(record))


JOB = Job(
    "reproduce",
    "Rerun the sample gradient descent paper, or the housing tutorial.\n\nEvery figure is computed anew.",
    ("paper", "housing --data housing.csv"),
    (
        Setting("name", Spec("choice", OUTPUT, "paper or housing.", NAMES), None, True, True, "NAME"),
        Setting(
            "data",
            Spec("text", STORAGE, "California housing, as CSV or Parquet. Default: scikit-learn fetches it."),
            metavar="FILE",
        ),
        out("The folder for result.json and report.html. Default: out/NAME.", required=False),
        Setting("seed", Spec("int", SAMPLE, "The first of the seeds that draw rows."), 0),
        *declared(Options, ["storage_options"]),
    ),
    run,
    summary,
)
