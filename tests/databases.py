"""Run a query on an Arrow table, named `data`, in a real database."""

import sqlite3
from contextlib import closing
from datetime import date

import duckdb
import pandas as pd
import pyarrow as pa

POSTGRES_TYPES = {"double": "float8", "float": "float4", "bool": "boolean", "date32[day]": "date"}


def answers(dialect, query, table, postgres=None):
    """The query's result as a frame, in the order of the table's rows."""
    table = table.append_column("__row", pa.array(range(len(table))))
    names, rows = {"duckdb": _duckdb, "sqlite": _sqlite, "postgres": _postgres}[dialect](query, table, postgres)
    return pd.DataFrame(rows, columns=names, dtype=object).sort_values("__row").drop(columns="__row")


def _fetched(cursor):
    return [column[0] for column in cursor.description], cursor.fetchall()


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _rows(table):
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def _duckdb(query, table, _):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.register("data", table)
        found = database.sql(query).to_arrow_table()
        return found.column_names, list(_rows(found))


def _sqlite(query, table, _):
    def stored(value):
        return (
            value
            if value is None or isinstance(value, float | str) or (isinstance(value, int) and value < 2**63)
            else str(value)
            if isinstance(value, date | int)
            else float(value)
        )

    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE data ({', '.join(map(_quoted, table.column_names))})")
        places = ", ".join("?" * table.num_columns)
        database.executemany(f"INSERT INTO data VALUES ({places})", (list(map(stored, row)) for row in _rows(table)))
        return _fetched(database.execute(query))


def _postgres_type(type_):
    if pa.types.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    whole, decimal = pa.types.is_integer(type_), pa.types.is_decimal(type_)
    return (
        "numeric" if decimal or type_ == pa.uint64() else "bigint" if whole else POSTGRES_TYPES.get(str(type_), "text")
    )


def _postgres(query, table, database):
    columns = ", ".join(f"{_quoted(field.name)} {_postgres_type(field.type)}" for field in table.schema)
    with database.transaction(force_rollback=True), database.cursor() as cursor:
        cursor.execute(f"CREATE TABLE data ({columns})")
        with cursor.copy("COPY data FROM STDIN") as copy:
            for row in _rows(table):
                copy.write_row(row)
        return _fetched(cursor.execute(query))
