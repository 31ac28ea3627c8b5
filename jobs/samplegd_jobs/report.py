"""Make the report of an earlier run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from samplegd.options import Options, Spec
from samplegd.report import REPORT, render
from samplegd_jobs.job import OUTPUT, Job, Record, Request, Setting, declared

if TYPE_CHECKING:
    from samplegd.data.listing import Listing
    from samplegd_jobs.session import Output


def run(request: Request) -> Record:
    from samplegd.data.outputs import add_files, read_record, redact

    folder, storage = request["folder"], request["storage_options"]
    record = read_record(folder, storage)
    prefix = "_" * ("parts" in record)  # Parquet readers skip such names
    files = {prefix + name: content for name, content in render(record).items()}
    add_files(folder, files, storage)
    return {"job": request.job, "report": _path(redact(folder), prefix + REPORT), "files": sorted(files)}


def finish_with_report(
    output: "Output", record: Record, data: "Listing | None" = None, files: dict[str, Any] | None = None
) -> Record:
    """Publish a result and its report together."""
    from samplegd.data.outputs import redact

    record = {"job": output.request.job, **record, "report": _path(redact(output.request["out"]), REPORT)}
    named = {"inputs": {"data": data.location}} if data else {}
    files = {**(files or {}), **render(record | named)}
    return output.finish(record, data, files)


def _path(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def summary(record: Record) -> Iterator[Any]:
    yield f"Report: {record['report']}"


JOB = Job(
    "report",
    "Add report.html and its figures to a run's folder.\n\nIt reads the result record, and not the data.",
    ("model", "s3://bucket/model --storage-option endpoint_url=https://s3.example.com"),
    (
        Setting("folder", Spec("text", OUTPUT, "The output folder of any job."), None, True, True, "DIR"),
        *declared(Options, ["storage_options"]),
    ),
    run,
    summary,
)
