"""Every job's help, settings and files. A new job also needs a function in `runs`, and one in `report.text`.

This module imports nothing heavy, so that `--help` stays quick.
"""

from dataclasses import fields, replace

from samplegd.examples.recipe import Recipe
from samplegd.options import SOLVER, SOLVERS, SPECS, STORAGE, Options, Spec
from samplegd.report import REPORT
from samplegd.workflows.search import TUNED
from samplegd.workflows.settings import DIALECTS, FORMATS, Publishing
from samplegd_jobs.job import MODEL, OUTPUT, Job, Setting


def _declared(kind: type, *names: str, required: str = "") -> list[Setting]:
    """Return the settings for these fields of a dataclass such as `Options`, or for all, in the order of the docs."""
    known = {field.name: field for field in fields(kind)}
    wanted = [known[name] for name in (SPECS if kind is Options else known) if name in names or not names]
    return [Setting(field.name, field.metadata["spec"], field.default, field.name == required) for field in wanted]


def _fit_options(*but: str) -> list[Setting]:
    """Return the settings of a job that fits a model: all the options, `but` for these."""
    return _declared(Options, *(SPECS.keys() - {"storage_options", *but}), required="target")


def _out(help: str, default: str | None = None, required: bool = True) -> Setting:
    return Setting("out", Spec("text", OUTPUT, help), default, required, metavar="DIR")


def _argument(name: str, metavar: str, help: str, kind: str = "text", choices: tuple[str, ...] = ()) -> Setting:
    return Setting(name, Spec(kind, OUTPUT, help, choices), required=True, positional=True, metavar=metavar)


DATA = _argument("data", "DATA", "Parquet files, folders, globs or fsspec URLs; or a Delta or Iceberg table.", "texts")
MODEL_DIR = _argument("model", "MODEL_DIR", "The folder that train wrote.")
COLUMNS = ("features", "formula", "exclude", "categorical", "filter", "snapshot")
PCA_OPTIONS = (*COLUMNS, "missing", "weight", "variance", "scale", "state")
(STORE,) = _declared(Options, "storage_options")
PLACES = (
    STORE,
    Setting("cluster", Spec("text", "Cluster", "A cluster.yaml that describes where to run."), metavar="FILE"),
    Setting(
        "scheduler",
        Spec("text", "Cluster", "A running Dask scheduler. Default: the configured one, else this machine."),
        metavar="ADDRESS",
    ),
)
REPRODUCTIONS = ("paper", "housing")
TUNED_HELP = {
    "solver": "Update rules to try.",
    "sample_size": "Sample sizes to try.",
    "variance": "Shares of variance to try. With --project they set the columns, and without only the choice of rows.",
    "learning_rate": "Fixed steps to try. One of them may be auto.",
    "batch_size": "Rows per step to try, for the solvers that have batches. One of them may be auto.",
}


def _data_job(name: str, help: str, examples: tuple[str, ...], *settings: Setting, writes: tuple[str, ...] = ()) -> Job:
    """Return a job that takes Parquet as its argument, and can run on a cluster."""
    return Job(name, help, examples, (DATA, *settings, *PLACES), writes)


TRAIN = _data_job(
    "train",
    "Fit a model.\n\nIt descends on a sample that the PCA picks, corrects the fit against all the rows, and reports "
    "how far it is from the full-data optimum.",
    (
        "sales/ --target revenue --out model",
        'users/ --target churned --exclude user_id --filter "year >= 2024" --holdout 0.1 --out model',
        "s3://bucket/claims --target n_claims --family poisson --exposure years --cluster cluster.yaml --out model",
        'policies/ --formula "claims ~ bs(age, df=8) * sex + region" --family poisson --exposure years --out model',
        'wages/ --formula "log(wage) ~ tenure | worker + year" --cluster-by worker --out model',
        "events/ --target clicked --state state --holdout 0.1 --max-loss-increase 0.02 --out model",
        'events/ --target clicked --holdout-filter "day > latest - 2" --refit --keep-versions 7 --out model',
        "--config job.yaml --json",
    ),
    _out("The folder for model.json and result.json, and with a holdout report.html."),
    *_fit_options(),
    *_declared(Publishing),
    writes=(MODEL,),
)
COMPARE = _data_job(
    "compare",
    "Compare descent on the sample with descent on the full data.\n\nEvery run has the same training rows and the "
    "same holdout. The model that is kept is the default fit's.",
    ("sales/ --target revenue --out comparison", "users/ --target churned --solvers lbfgs,adam --out comparison"),
    _out("The folder for report.html, result.json and model.json."),
    *_fit_options("state", "refit", "method", "correct", "project"),
    Setting(
        "solvers", Spec("columns", SOLVER, "More solvers to run, on the sample and on the full data.", SOLVERS), ()
    ),
    writes=(MODEL, REPORT),
)
TUNE = _data_job(
    "tune",
    "Search the sample's and the solver's options.\n\nGive lists of values for a grid, or none for a default grid. "
    "The candidates share one read of the data and one holdout. The best one's model is kept.",
    (
        "sales/ --target revenue --out tuned",
        "sales/ --target revenue --sample-size 1000,10000 --solver batch,adam --out tuned",
        "users/ --target churned --solver adam --learning-rate 0.0001:1 --batch-size 8:512 --trials 50 --out tuned",
    ),
    _out("The folder for model.json, result.json and report.html."),
    *(Setting(name, Spec("columns", "Search", TUNED_HELP[name]), ()) for name in TUNED),
    Setting(
        "trials", Spec("int", "Search", "Draw this many candidates at random. A value may then be a range, LOW:HIGH.")
    ),
    *_fit_options("state", "refit", "method", *TUNED),
    writes=(MODEL, REPORT),
)
PREDICT = Job(
    "predict",
    "Write a model's prediction for each row.\n\nThe output is Parquet with the columns prediction, source_file and "
    "source_row, in the input's order and hive folders. Classifiers add label.",
    (
        "model new_sales/ --out scored",
        "model users/ --keep user_id,region --out s3://bucket/scored",
        'model events/ --filter "day = latest" --out today',
    ),
    (
        MODEL_DIR,
        DATA,
        _out("The folder for the predictions."),
        Setting("keep", Spec("columns", OUTPUT, "Input columns to copy into the output."), ()),
        Setting("interval", Spec("flag", OUTPUT, "Add lower and upper: the 95% interval of the mean."), False),
        Setting("rate", Spec("flag", OUTPUT, "Predict for an exposure of 1, which needs no such column."), False),
        *_declared(Options, "filter", "snapshot"),
        *PLACES,
    ),
)
EVALUATE = Job(
    "evaluate",
    "Score a model on labelled rows, in one pass.\n\nIt gives actual against expected, the deviance explained, Gini, "
    "lift and calibration, each beside a constant model's.",
    ("model new_sales/ --by region,age --out judged", 'model events/ --filter "day > latest - 7" --against last_model'),
    (
        MODEL_DIR,
        DATA,
        _out("A folder for result.json and report.html.", required=False),
        Setting("by", Spec("columns", OUTPUT, "Columns to give actual against expected by. Numbers go in bands."), ()),
        Setting("against", Spec("text", OUTPUT, "Another model, to compare with row by row."), metavar="MODEL_DIR"),
        Setting("weight", replace(SPECS["weight"], help="A column of row weights. Default: the model's own.")),
        *_declared(Options, "filter", "snapshot"),
        *PLACES,
    ),
    writes=(REPORT,),
)
EXPORT = Job(
    "export",
    "Write a model as SQL, or as a rating table.\n\nThe SQL is one SELECT of the table's columns and prediction.",
    ("model --format sql --dialect postgres --table policies", "model --format csv --out rates.csv"),
    (
        MODEL_DIR,
        Setting(
            "format", Spec("choice", OUTPUT, "What to write. Default: csv if --out ends in .csv, else sql.", FORMATS)
        ),
        Setting("dialect", Spec("choice", OUTPUT, "The database that will run the SQL. Default: duckdb.", DIALECTS)),
        Setting("table", Spec("text", OUTPUT, "The table that the SQL reads. Default: data."), metavar="NAME"),
        Setting("out", Spec("text", OUTPUT, "The file to write. Default: standard output."), metavar="FILE"),
        STORE,
    ),
)
PCA = _data_job(
    "pca",
    "Find the principal components and the variance that they explain.",
    ("sensors/ --out components", "sensors/ --variance 0.99 --scale none --scores --out projected"),
    _out("The folder for the components."),
    Setting("scores", Spec("flag", OUTPUT, "Also write each row's projection, as Parquet."), False),
    *_declared(Options, *PCA_OPTIONS),
)
SAMPLE = _data_job(
    "sample",
    "Write a weighted sample that keeps the data's means and variances.\n\nThe output is Parquet: rows of the input, "
    "with the column sample_weight. With --target, rare outcomes are kept too.",
    ("sales/ --sample-size 50000 --out small", "users/ --target churned --out small"),
    _out("The folder for the picked rows."),
    *_declared(Options, *PCA_OPTIONS, "target", "family", "sample_size", "seed"),
)
DESCRIBE = _data_job(
    "describe",
    "Show each column's type, missing values and spread, in one pass.",
    ("sales/", '"logs/2024-*/*.parquet" --features latency,region --json'),
    _out("A folder for result.json.", required=False),
    *_declared(Options, *COLUMNS),
)
ADD_REPORT = Job(
    "report",
    "Add report.html and its figures to a run's folder.\n\nIt reads the result record, and not the data.",
    ("model", "s3://bucket/model --storage-option endpoint_url=https://s3.example.com"),
    (_argument("folder", "DIR", "The output folder of any job."), STORE),
)
GENERATE = Job(
    "generate",
    "Write synthetic Parquet whose true coefficients are known.",
    ("--out data", "--rows 10000000 --columns 50 --family binomial --files 40 --out data"),
    (_out("The folder for the rows."), *_declared(Recipe), *PLACES),
)
REPRODUCE = Job(
    "reproduce",
    "Rerun the sample gradient descent paper, or the housing tutorial.\n\nEvery figure is computed anew.",
    ("paper", "housing --data housing.csv"),
    (
        _argument("name", "NAME", "paper or housing.", "choice", REPRODUCTIONS),
        Setting(
            "data",
            Spec("text", STORAGE, "California housing, as CSV or Parquet. Default: scikit-learn fetches it."),
            metavar="FILE",
        ),
        _out("The folder for result.json and report.html. Default: out/NAME.", required=False),
        Setting("seed", Spec("int", SPECS["seed"].group, "The first of the seeds that draw rows."), 0),
        STORE,
    ),
    writes=(REPORT,),
)
DEMO = Job(
    "demo",
    "Generate data and run compare on it.",
    ("", "--rows 10000000 --family poisson --out /tmp/demo"),
    (
        _out("The folder for data/ and compare/.", default="out/demo", required=False),
        *(replace(setting, default=2_000_000) for setting in _declared(Recipe, "rows")),
        *_declared(Recipe, "columns", "seed"),
        *(replace(setting, default="binomial") for setting in _declared(Recipe, "family")),
        *PLACES,
    ),
)
JOBS = (TRAIN, COMPARE, TUNE, PREDICT, EVALUATE, EXPORT, PCA, SAMPLE, DESCRIBE, ADD_REPORT, GENERATE, REPRODUCE, DEMO)
