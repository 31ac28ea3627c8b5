"""Generate data, and run `compare` on it."""

from dataclasses import replace

from samplegd.examples.recipe import Recipe
from samplegd.report import REPORT
from samplegd_jobs import compare, generate
from samplegd_jobs.job import PLACES, Job, Record, Request, declared, out, request_for


def run(request: Request) -> Record:
    from samplegd.data.listing import list_files
    from samplegd_jobs.session import MODEL, claim_output, open_runner

    folder = request["out"].rstrip("/")
    rows, size = f"{folder}/data", generate.size_of(request.build(Recipe))
    generating = request_for(generate.JOB, {**request.values, "out": rows})
    comparing = request_for(compare.JOB, {**request.values, "data": rows, "target": "y", "out": f"{folder}/compare"})
    with (
        claim_output(generating, rows=True) as generated,
        claim_output(comparing, names=[MODEL, REPORT]) as compared,
        open_runner(request, size, ["generate", "compare"], pca=True) as runner,
    ):
        generate.generate_into(generated, runner)
        record = compare.compare_into(compared, list_files(rows, request["storage_options"]), runner)
    return record if request["json"] else record | {"out": record["report"]}  # the summary ends with what to open


JOB = Job(
    "demo",
    "Generate data and run compare on it.",
    ("", "--rows 10000000 --family poisson --out /tmp/demo"),
    (
        out("The folder for data/ and compare/.", default="out/demo"),
        *declared(Recipe, ["rows", "columns", "seed"]),
        *(replace(setting, default="binomial") for setting in declared(Recipe, ["family"])),
        *PLACES,
    ),
    run,
    compare.summary,
)
