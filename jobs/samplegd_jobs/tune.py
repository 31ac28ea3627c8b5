"""Search the sample's and the solver's options."""

from collections.abc import Iterator
from typing import Any

from samplegd.options import Options, Spec, flag
from samplegd.report.text import counted, shown
from samplegd.workflows.search import TUNED, Search
from samplegd_jobs.display import table
from samplegd_jobs.fit_summary import METRICS, cost_fact, data_facts, facts, heading
from samplegd_jobs.job import DATA, PLACES, Job, Record, Request, Setting, all_options_but, declared, out

SEARCH = "Search"
HELP = {
    "solver": "Update rules to try.",
    "sample_size": "Sample sizes to try.",
    "variance": "Shares of variance to try. With --project they set the columns, and without only the choice of rows.",
    "learning_rate": "Fixed steps to try. One of them may be auto.",
    "batch_size": "Rows per step to try, for the solvers that have batches. One of them may be auto.",
}
HEADERS = ("solver", "rows", "variance", "rate", "batch", "columns", "epochs", "seconds")


def run(request: Request) -> Record:
    from samplegd.report import REPORT
    from samplegd_jobs.report import finish_with_report
    from samplegd_jobs.session import MODEL, session

    values = {name: list(request[name]) for name in TUNED if request[name]}
    search = Search(values, request["trials"])
    single = Request(request.job, {name: value for name, value in request.values.items() if name not in TUNED})
    options = single.build(Options)
    search.candidates(options, None)  # a wrong value is refused before a cluster starts
    with session(single, names=[MODEL, REPORT], pca=True) as (data, runner, output):
        from samplegd.workflows.tune import tune

        fit = tune(data, options, runner, search)
        return finish_with_report(output, fit.record | {"search": values}, data, {MODEL: fit.model.to_json()})


def summary(record: Record) -> Iterator[Any]:
    candidates, winner = record["candidates"], record["winner"]
    best = candidates[record["best"]]
    metrics = [key for key in METRICS if key in best["holdout"]]
    ranked = sorted((each for each in candidates if "holdout" in each), key=lambda each: each is not best)
    ranked[1:] = sorted(ranked[1:], key=_deviance)
    scores = ", ".join(f"{METRICS[key]} {shown(winner['holdout'][key])}" for key in metrics)
    ending = "corrected against the full data" if winner.get("correction") else "as it was fitted"
    yield heading(record)
    yield ""
    yield facts(
        [
            *data_facts(record),
            ("Search", f"{counted(len(candidates), 'candidate')}, each fitted on its sample alone"),
            ("Best", _flags(best["options"])),
            ("Model", f"the best, {ending}: {scores}"),
            cost_fact(record),
        ]
    )
    yield ""
    yield table([*HEADERS, *(METRICS[key] for key in metrics)], [_row(each, metrics) for each in ranked])
    yield "\nMetrics are on the holdout, best first. Seconds are those of the descent."
    yield from (f"Failed: {_flags(each['options'])}: {shown(each['error'])}" for each in candidates if "error" in each)


def _deviance(candidate: Record) -> float:
    deviance = candidate["holdout"]["deviance"]
    return deviance if deviance is not None and deviance >= 0 else float("inf")


def _flags(options: Record) -> str:
    return " ".join(f"{flag(name)} {value}" for name, value in options.items() if value is not None)


def _row(candidate: Record, metrics: list[str]) -> list[Any]:
    options = candidate["options"]
    chosen = [options["variance"], options["learning_rate"], options["batch_size"]]
    cost = [candidate["columns"], candidate["epochs"], f"{candidate['seconds']:.3f}"]
    return [options["solver"], candidate["sample_rows"], *chosen, *cost, *(candidate["holdout"][k] for k in metrics)]


JOB = Job(
    "tune",
    "Search the sample's and the solver's options.\n\nGive lists of values for a grid, or none for a default grid. "
    "The candidates share one read of the data and one holdout. The best one's model is kept.",
    (
        "sales/ --target revenue --out tuned",
        "sales/ --target revenue --sample-size 1000,10000 --solver batch,adam --out tuned",
        "users/ --target churned --solver adam --learning-rate 0.0001:1 --batch-size 8:512 --trials 50 --out tuned",
    ),
    (
        DATA,
        out("The folder for model.json, result.json and report.html."),
        *(Setting(name, Spec("columns", SEARCH, HELP[name]), ()) for name in TUNED),
        Setting(
            "trials", Spec("int", SEARCH, "Draw this many candidates at random. A value may then be a range, LOW:HIGH.")
        ),
        *declared(Options, all_options_but("storage_options", "state", "method", *TUNED), required=["target"]),
        *PLACES,
    ),
    run,
    summary,
)
