"""A model in forms that need no samplegd: a SQL query, and a rating table."""

from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.options import chosen
from samplegd.workflows.settings import DIALECTS, FORMATS


def export(model: Model, format: str, dialect: str | None = None, table: str | None = None) -> str:
    """Return the text of the model as `sql` or `csv`. The defaults of SQL are DuckDB and the table `data`."""
    if chosen("format", format, FORMATS) == "csv":
        if dialect is not None or table is not None:
            raise InputError(f"{'--table' if dialect is None else '--dialect'} needs --format sql.")
        from samplegd.workflows.export.rating import rating_table

        return rating_table(model)
    from samplegd.workflows.export.query import query  # sqlglot is slow to load

    return query(
        model,
        DIALECTS[0] if dialect is None else chosen("dialect", dialect, DIALECTS),
        "data" if table is None else table,
    )
