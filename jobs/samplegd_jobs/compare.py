"""Set the sample's fit against the full data's."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from samplegd.options import SOLVER, SOLVERS, Options, Spec
from samplegd.report import REPORT
from samplegd.report.text import counted, shown
from samplegd.report.words import compare_verdict, quickest_rival
from samplegd_jobs.display import table
from samplegd_jobs.fit_summary import ENDINGS, METRICS, cost_fact, data_facts, facts, heading, pca_facts
from samplegd_jobs.job import DATA, PLACES, Job, Record, Request, Setting, all_options_but, declared, out
from samplegd_jobs.report import finish_with_report

if TYPE_CHECKING:
    from samplegd.data.listing import Listing
    from samplegd.engine.runner import Runner
    from samplegd_jobs.session import Output


def run(request: Request) -> Record:
    from samplegd_jobs.session import MODEL, session

    request.build(Options)
    with session(request, names=[MODEL, REPORT], pca=True) as (data, runner, output):
        return compare_into(output, data, runner)


def compare_into(output: "Output", data: "Listing", runner: "Runner") -> Record:
    from samplegd.workflows.compare import compare
    from samplegd_jobs.session import MODEL

    fit = compare(data, output.request.build(Options), runner, tuple(output.request["solvers"]))
    return finish_with_report(output, fit.record, data, {MODEL: fit.model.to_json()})


def summary(record: Record) -> Iterator[Any]:
    runs = record["runs"]
    yield heading(record)
    yield ""
    yield facts([*data_facts(record), *pca_facts(record["pca"]), *map(_lead, ("Sample", "Full data"), runs)])
    yield ""
    yield from filter(None, [compare_verdict(record), quickest_rival(record)])
    yield ""
    metrics = [key for key in METRICS if key in (runs[0]["holdout"] or {})]
    headers = ["run", "rows", "columns", "epochs", "passes", "seconds", *(METRICS[key] for key in metrics), "distance"]
    yield table(headers, [_row(run, metrics) for run in runs])
    yield "\n" + "Metrics are on the holdout. " * bool(metrics) + "Distance is in standard errors from the optimum."
    for run in runs:
        if not run["converged"]:
            yield f"{run['name']}: {ENDINGS[run['status']]}."


def _lead(label: str, run: Record) -> tuple[str, str]:
    epochs, rows = counted(run["epochs"], "epoch"), counted(run["sample_rows"] or run["rows"], "row")
    return label, f"{epochs} on {rows}; in all {cost_fact(run)[1]}"


def _row(run: Record, metrics: list[str]) -> list[Any]:
    sizes = [run["sample_rows"] or run["rows"], run["columns"], run["epochs"]]
    costs = [f"{run['passes']:.1f}", f"{run['seconds']:.2f}"]
    return [run["name"], *sizes, *costs, *(run["holdout"][key] for key in metrics), shown(run["distance"], 3)]


JOB = Job(
    "compare",
    "Compare descent on the sample with descent on the full data.\n\nEvery run has the same training rows and the "
    "same holdout. The model that is kept is the default fit's.",
    ("sales/ --target revenue --out comparison", "users/ --target churned --solvers lbfgs,adam --out comparison"),
    (
        DATA,
        out("The folder for report.html, result.json and model.json."),
        *declared(
            Options, all_options_but("storage_options", "state", "method", "correct", "project"), required=["target"]
        ),
        Setting(
            "solvers", Spec("columns", SOLVER, "More solvers to run, on the sample and on the full data.", SOLVERS), ()
        ),
        *PLACES,
    ),
    run,
    summary,
)
