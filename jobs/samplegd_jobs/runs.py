"""What each job does: a function of its name, which takes the request and returns the record.

A workflow is imported only once its cluster has been started, so that the workers load at the same time.
"""

from dataclasses import replace

from samplegd.common.redaction import redact
from samplegd.data.listing import Listing, list_files
from samplegd.data.outputs import add_files, read_record, write_file
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError, nearest
from samplegd.examples.recipe import Recipe
from samplegd.options import chosen
from samplegd.report import REPORT, render
from samplegd.result import Record
from samplegd.workflows.search import TUNED, Search
from samplegd.workflows.settings import FORMATS, Publishing, holds_out
from samplegd_jobs.catalog import COMPARE, GENERATE, REPRODUCTIONS
from samplegd_jobs.job import MODEL, Request
from samplegd_jobs.session import claim_output, open_runner, session

DEMO_FILES, DEMO_UNUSUAL = 32, 1 / 2000  # a sample must find those rows, so how it is picked shows


def train(request: Request) -> Record:
    options, publishing = request.options, request.build(Publishing)
    if publishing.report and holds_out(options):
        request = replace(request, job=replace(request.job, writes=(MODEL, REPORT)))
    pca = (options.method == "sample" or options.project) and not (options.absorbs or options.shrinks)
    with session(request, pca=pca) as (data, runner, output):
        from samplegd.workflows.publishing import approve

        assert output.stage is not None
        result = approve(data, output.options, runner, publishing.max_loss_increase, request["out"], output.stage)
        return output.finish(result, data, publishing.keep_versions)


def compare(request: Request) -> Record:
    with session(request, pca=True) as (data, runner, output):
        from samplegd.workflows.compare import compare

        return output.finish(compare(data, output.options, runner, request["solvers"]), data)


def tune(request: Request) -> Record:
    search = Search({name: list(request[name]) for name in TUNED if request[name]}, request["trials"])
    shared = Request(request.job, {name: value for name, value in request.values.items() if name not in TUNED})
    search.candidates(shared.options, None)  # a wrong value is refused before a cluster starts
    with session(shared, pca=True) as (data, runner, output):
        from samplegd.workflows.tune import tune

        return output.finish(tune(data, output.options, runner, search), data, search=search.values)


def predict(request: Request) -> Record:
    from samplegd.model import load_model

    model = load_model(request["model"], request["storage_options"])
    with session(request, rows=True) as (data, runner, output):
        from samplegd.workflows.predict import predict

        wanted = tuple(request["keep"]), request["interval"], request["rate"], output.options.filter
        return output.finish(predict(model, data, runner, output.parts, *wanted), data)


def evaluate(request: Request) -> Record:
    from samplegd.workflows.folders import load_with_weight

    storage = request["storage_options"]
    model = load_with_weight(request["model"], storage)
    against = None if request["against"] is None else load_with_weight(request["against"], storage)
    with session(request) as (data, runner, output):
        from samplegd.workflows.evaluate import evaluate

        return output.finish(evaluate(model, data, output.options, runner, request["by"], against), data)


def export(request: Request) -> Record:
    from samplegd.model import load_model
    from samplegd.workflows.export import export

    implied = "csv" if (request["out"] or "").lower().endswith(".csv") else "sql"
    storage, format = request["storage_options"], chosen("format", request["format"] or implied, FORMATS)
    text = export(load_model(request["model"], storage), format, request["dialect"], request["table"])
    record = {"job": "export", "format": format, "bytes": len(text.encode())}
    if request["out"] is None:
        return record | {"text": text}
    write_file(request["out"], text.encode(), storage)
    return record | {"out": redact(request["out"])}


def pca(request: Request) -> Record:
    with session(request, rows=request["scores"], pca=True) as (data, runner, output):
        from samplegd.workflows.pca import pca

        return output.finish(pca(data, output.options, runner, output.parts if request["scores"] else None), data)


def sample(request: Request) -> Record:
    with session(request, rows=True, pca=True) as (data, runner, output):
        from samplegd.workflows.sample import sample

        return output.finish(sample(data, output.options, runner, output.parts), data)


def describe(request: Request) -> Record:
    with session(request) as (data, runner, output):
        from samplegd.workflows.describe import describe

        return output.finish(describe(data, output.options, runner), data)


def report(request: Request) -> Record:
    from samplegd.model import load_model
    from samplegd.workflows.folders import shown_path, with_terms

    folder, storage = request["folder"], request["storage_options"]
    record = read_record(folder, storage)
    if record.get("job") == "train" and MODEL in record["output_files"]:
        record = with_terms(record, load_model(folder, storage))
    prefix = "_" if "parts" in record else ""  # Parquet readers skip such names
    files = {prefix + name: content for name, content in render(record).items()}
    add_files(folder, files, storage)
    return {"job": "report", "report": shown_path(folder, prefix + REPORT), "files": sorted(files)}


def generate(request: Request) -> Record:
    recipe = request.build(Recipe)
    with claim_output(request, rows=True) as output, open_runner(request, recipe.bytes, ["generate"]) as runner:
        from samplegd.examples.generate import generate

        return output.finish(generate(recipe, runner, output.parts))


def reproduce(request: Request) -> Record:
    name, path, seed = request["name"], request["data"], request.options.seed
    if name not in REPRODUCTIONS:
        raise InputError(f"There is no reproduction {name!r}. {nearest(name, REPRODUCTIONS)}")
    if name == "paper" and path is not None:
        raise InputError("--data is for housing: the paper's data is generated.")
    with claim_output(request.job.request({**request.values, "out": request["out"] or f"out/{name}"})) as output:
        from samplegd.examples.reproduce.housing import load_housing, reproduce_housing
        from samplegd.examples.reproduce.paper import reproduce_paper

        if name == "paper":
            return output.finish(reproduce_paper(LocalRunner(), seed))
        return output.finish(reproduce_housing(load_housing(path, request["storage_options"]), LocalRunner(), seed))


def demo(request: Request) -> Record:
    """Run `generate` and then `compare` on one cluster. Both folders are claimed before either job starts."""
    folder, recipe = request["out"].rstrip("/"), request.build(Recipe)
    recipe = replace(recipe, files=min(DEMO_FILES, -(-recipe.rows // 10_000)), unusual=DEMO_UNUSUAL)
    comparing = COMPARE.request({**request.values, "data": f"{folder}/data", "target": "y", "out": f"{folder}/compare"})
    with (
        claim_output(GENERATE.request({**request.values, "out": comparing["data"]}), rows=True) as generated,
        claim_output(comparing) as compared,
        open_runner(request, recipe.bytes, ["generate", "compare"], pca=True) as runner,
    ):
        from samplegd.examples.generate import generate
        from samplegd.workflows.compare import compare

        generated.finish(generate(recipe, runner, generated.parts))
        data = _named_by_position(list_files(comparing["data"], request["storage_options"]))
        record = compared.finish(compare(data, comparing.options, runner, ()), data)
    return record if request["json"] else record | {"out": record["report"]}  # the summary ends with what to open


def _named_by_position(data: Listing) -> Listing:
    """Return the listing without the run id in its names, which seed the holdout and the sample."""
    return replace(data, files=tuple(file._replace(name=f"part-{k}") for k, file in enumerate(data.files)))
