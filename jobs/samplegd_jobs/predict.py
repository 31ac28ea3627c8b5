"""Apply a model to rows."""

from collections.abc import Iterator
from typing import Any

from samplegd.options import Spec
from samplegd.report.text import counted, shown
from samplegd_jobs.fit_summary import facts
from samplegd_jobs.job import DATA, OUTPUT, PLACES, Job, Record, Request, Setting, out


def run(request: Request) -> Record:
    from samplegd.model import load_model
    from samplegd_jobs.session import session

    model = load_model(request["model"], request["storage_options"])
    with session(request, rows=True) as (data, runner, output):
        from samplegd.workflows.predict import predict

        return output.finish(predict(model, data, runner, output.parts, tuple(request["keep"])).record, data)


def summary(record: Record) -> Iterator[Any]:
    rows = [("Rows", shown(record["rows"])), ("Columns", ", ".join(record["columns"]))]
    if record["positive"] is not None:
        rows.append(("Prediction", f"the probability of the class {record['positive']!r}"))
    if unseen := [f"{name} in {counted(n, 'row')}" for name, n in record["unseen_levels"].items() if n]:
        rows.append(("Unseen levels", f"{', '.join(unseen)}; they get the column's average effect"))
    if record["without_prediction"]:
        rows.append(("No prediction", f"{counted(record['without_prediction'], 'row')} with missing values"))
    yield facts([*rows, ("Cost", f"{counted(record['files_read'], 'file')}, {record['seconds']:.2f} s")])


JOB = Job(
    "predict",
    "Write a model's prediction for each row.\n\nThe output is Parquet with the columns prediction, source_file and "
    "source_row, in the input's order and hive folders. Classifiers add label.",
    ("model new_sales/ --out scored", "model users/ --keep user_id,region --out s3://bucket/scored"),
    (
        Setting("model", Spec("text", OUTPUT, "The folder that train wrote."), None, True, True, "MODEL_DIR"),
        DATA,
        out("The folder for the predictions."),
        Setting("keep", Spec("columns", OUTPUT, "Input columns to copy into the output."), ()),
        *PLACES,
    ),
    run,
    summary,
)
