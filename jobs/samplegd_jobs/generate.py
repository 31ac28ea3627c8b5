"""Write synthetic data."""

from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from samplegd.examples.recipe import Recipe
from samplegd.report.text import counted
from samplegd_jobs.job import PLACES, Job, Record, Request, declared, out

if TYPE_CHECKING:
    from samplegd.engine.runner import Runner
    from samplegd_jobs.session import Output


def run(request: Request) -> Record:
    from samplegd_jobs.session import claim_output, open_runner

    size = size_of(request.build(Recipe))
    with claim_output(request, rows=True) as output, open_runner(request, size, ["generate"]) as runner:
        return generate_into(output, runner)


def size_of(recipe: Recipe) -> int:
    return 8 * recipe.rows * (recipe.columns + recipe.categories + 1)


def generate_into(output: "Output", runner: "Runner") -> Record:
    from samplegd.examples.generate import generate

    return output.finish(generate(output.request.build(Recipe), runner, output.parts))


def summary(record: Record) -> Iterator[Any]:
    rows, files = counted(record["rows"], "row"), counted(record["files"], "file")
    yield f"Generated {rows} in {files} ({record['seconds']:.1f} s)."
    yield f"The target is {record['target']} ({record['recipe']['family']}). _result.json holds the true coefficients."


JOB = Job(
    "generate",
    "Write synthetic Parquet whose true coefficients are known.",
    ("--out data", "--rows 10000000 --columns 50 --family binomial --files 40 --out data"),
    (out("The folder for the rows."), *declared(Recipe, [field.name for field in fields(Recipe)]), *PLACES),
    run,
    summary,
)
