"""The pages of the jobs that fit no model. The function of a job's name returns its page."""

from samplegd.report import data_charts, model_charts
from samplegd.report.fit_pages import data_facts
from samplegd.report.parts import Page, Record, Section, Table
from samplegd.report.wording import counted, seconds, typeset

STATISTICS = ("mean", "std", "min", "q1", "median", "q3", "max")


def _tiles(record: Record, *middle: tuple[str, str]) -> list[tuple[str, str]]:
    """Return the key figures of a page: the rows, then `middle`, then the time."""
    return [(typeset(record["rows"]), "rows"), *middle, (seconds(record["seconds"]), "in all")]


def pca(record: Record) -> Page:
    kept, shares = record["n_components"], record["explained_variance_ratio"]
    verdict = f"{kept:,} of {counted(len(shares), 'component')} can explain {sum(shares[:kept]):.1%} of the variance."
    rows = [
        [f"pc{k + 1}", record["explained_variance"][k], f"{shares[k]:.2%}", f"{sum(shares[: k + 1]):.2%}"]
        for k in range(kept)
    ]
    table = Table(["component", "variance", "share", "cumulative"], rows, f"Scaling: {record['scale']}.")
    components = Section("The components", [data_charts.variance(record), data_charts.loadings(record), table])
    tiles = _tiles(record, (typeset(len(record["columns"])), "columns"), (typeset(kept), "components kept"))
    return Page("Principal components", verdict, tiles, [components, _about(record)])


def sample(record: Record) -> Page:
    error, matched = typeset(record["moment_error"], 2), record["matched"]
    endings = {"all": "are the whole data", "count": "are weighted to match the row count only"}
    ending = endings.get(matched, f"match the data's means and {matched}, to within {error}")
    verdict = f"The {record['sample_rows']:,} picked rows of {record['rows']:,} {ending}."
    charts = [data_charts.sample_over_data(record.get("views", {}).get("sample")), data_charts.variance(record["pca"])]
    tiles = _tiles(record, (typeset(record["sample_rows"]), "in the sample"), (error, "largest error in a moment"))
    return Page("A weighted sample", verdict, tiles, [Section("The sample", charts), _about(record)])


def _about(record: Record) -> Section:
    correlations = data_charts.correlations(record.get("views", {}).get("correlation"))
    return Section("The data", [correlations, Table((), list(data_facts(record)), left=2)])


def describe(record: Record) -> Page:
    columns = record["columns"]
    gaps = sum(bool(column.get("missing")) for column in columns.values())
    verdict = (
        f"The data has {counted(record['rows'], 'row')} and {counted(len(columns), 'column')}, "
        f"with missing values in {gaps or 'none'} of the columns."
    )
    charts = [data_charts.spreads(columns), data_charts.correlations(record["correlation"])]
    sections = [Section("The columns", [numbers_table(record), _others_table(columns)]), Section("The shape", charts)]
    return Page("A description of the data", verdict, _tiles(record, (typeset(len(columns)), "columns")), sections)


def numbers_table(described: Record) -> Table | None:
    """Return the statistics of the numeric columns in a record of `describe`."""
    rows = [
        [name, column["missing"], *(column[key] for key in STATISTICS)]
        for name, column in described["columns"].items()
        if "mean" in column
    ]
    note = f"Quartiles are estimated from {described['quartile_rows']:,} rows." if described["estimated"] else ""
    return Table(["column", "missing", *STATISTICS], rows, note) if rows else None


def _others_table(columns: Record) -> Table | None:
    rows = []
    for name, column in columns.items():
        if "mean" not in column:
            common = ", ".join(f"{level} ({count:,})" for level, count in column.get("commonest", {}).items())
            levels = f"over {column['levels_over']:,}" if "levels_over" in column else column.get("levels")
            rows.append([name, column["type"], column.get("conflict") or common, levels, column.get("missing")])
    return Table(["column", "type", "commonest", "levels", "missing"], rows, left=3) if rows else None


def predict(record: Record) -> Page:
    missed = record["without_prediction"]
    verdict = f"{record['rows'] - missed:,} of {counted(record['rows'], 'row')} got a prediction."
    facts = [("Family", record["family"]), ("Columns", ", ".join(record["columns"]))]
    if record["positive"] is not None:
        facts.append(("Prediction", f"the probability of the class {record['positive']}"))
    unseen = [[name, count] for name, count in record["unseen_levels"].items() if count]
    caption = "A level that training never saw gets its column's average effect."
    levels = Table(["column", "rows with an unseen level"], unseen, caption) if unseen else None
    tiles = _tiles(record, (typeset(missed), "without a prediction"))
    return Page("Predictions", verdict, tiles, [Section("The output", [Table((), facts, left=2), levels])])


def generate(record: Record) -> Page:
    recipe = record["recipe"]
    verdict = f"{counted(record['rows'], 'row')} were drawn from a known {recipe['family']} model."
    items = [model_charts.coefficients(record, None), Table((), list(recipe.items()), left=2)]
    tiles = _tiles(record, (typeset(record["files"]), "files"))
    return Page("Synthetic data", verdict, tiles, [Section("The true model", items)])
