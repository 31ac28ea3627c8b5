"""Fit a model."""

from dataclasses import dataclass

from samplegd.options import HOLDOUT, NOT_NEGATIVE, Options, declare, validate
from samplegd_jobs.fit_summary import fit_summary
from samplegd_jobs.job import DATA, PLACES, Job, Record, Request, all_options_but, declared, out


@dataclass(frozen=True)
class Publishing:
    max_loss_increase: float | None = declare(
        None, "float", HOLDOUT,
        "Keep the model in --out, and exit 3, if the new one's holdout deviance is higher by more than this share.",
        range=NOT_NEGATIVE,
    )  # fmt: skip

    def __post_init__(self) -> None:
        validate(self, lambda _: [])


def run(request: Request) -> Record:
    from samplegd_jobs.session import MODEL, session

    options, limit = request.build(Options), request.build(Publishing).max_loss_increase
    with session(request, names=[MODEL], pca=options.method == "sample" or options.project) as (data, runner, output):
        from samplegd.model import load_model
        from samplegd.workflows.guard import train_unless_worse
        from samplegd.workflows.train import train

        if limit is None:
            fit = train(data, options, runner)
        else:
            published = load_model(request["out"], options.storage_options) if output.holds_model else None
            fit = train_unless_worse(data, options, runner, published, limit)
        return output.finish(fit.record, data, {MODEL: fit.model.to_json()})


JOB = Job(
    "train",
    "Fit a model.\n\nIt descends on a sample that the PCA picks, corrects the fit against all the rows, and reports "
    "how far it is from the full-data optimum.",
    (
        "sales/ --target revenue --out model",
        'users/ --target churned --exclude user_id --filter "year >= 2024" --holdout 0.1 --out model',
        "s3://bucket/claims --target n_claims --family poisson --exposure years --cluster cluster.yaml --out model",
        "events/ --target clicked --state state --holdout 0.1 --max-loss-increase 0.02 --out model",
        "--config job.yaml --json",
    ),
    (
        DATA,
        out("The folder for model.json and result.json."),
        *declared(Options, all_options_but("storage_options"), required=["target"]),
        *declared(Publishing, ["max_loss_increase"]),
        *PLACES,
    ),
    run,
    fit_summary,
)
