"""Fit a model."""

from samplegd.options import Options
from samplegd_jobs.fit_summary import fit_summary
from samplegd_jobs.job import DATA, PLACES, Job, Record, Request, all_options_but, declared, out


def run(request: Request) -> Record:
    from samplegd_jobs.session import MODEL, session

    options = request.build(Options)
    with session(request, names=[MODEL], pca=options.method == "sample" or options.project) as (data, runner, output):
        from samplegd.workflows.train import train

        fit = train(data, options, runner)
        return output.finish(fit.record, data, {MODEL: fit.model.to_json()})


JOB = Job(
    "train",
    "Fit a model.\n\nIt descends on a sample that the PCA picks, corrects the fit against all the rows, and reports "
    "how far it is from the full-data optimum.",
    (
        "sales/ --target revenue --out model",
        'users/ --target churned --exclude user_id --filter "year >= 2024" --holdout 0.1 --out model',
        "s3://bucket/claims --target n_claims --family poisson --exposure years --cluster cluster.yaml --out model",
        "--config job.yaml --json",
    ),
    (
        DATA,
        out("The folder for model.json and result.json."),
        *declared(Options, all_options_but("storage_options", "state"), required=["target"]),
        *PLACES,
    ),
    run,
    fit_summary,
)
