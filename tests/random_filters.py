"""Seeded tables of awkward values, and random filters on them, each also written as SQL with typed literals."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 240
SIZES = ["small", "medium", "large", "huge"]


@dataclass(frozen=True)
class Domain:
    """A column's type, the values that it may hold, and a maker of literals near them: ours, and DuckDB's."""

    type: pa.DataType
    values: list
    literal: Callable[[np.random.Generator], tuple[str, str]]


def pick(random, items):
    return items[random.integers(len(items))]


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def exact_numbers(type_, values, step):
    def literal(random):
        number = Decimal(pick(random, values)) + Decimal(step) * pick(random, [0, 0, 0, 1, -1, Decimal("0.5")])
        number = pick(random, [number] * 9 + [Decimal(2**64), Decimal(-(2**63) - 1)])
        return pick(random, [f"{number:f}", f"{number:e}", f"{number:.6f}"]), f"'{number:f}'::DECIMAL(38, 6)"

    return Domain(type_, values, literal)


def floats(type_, sql):
    texts = ["-inf", "-1e30", "-0.0", "0", "1e-7", "0.1", "0.3", "2", "16777217", "inf"]

    def literal(random):
        text = pick(random, [*texts, "0.2", "1e10"])
        return text, f"'{text}'::{sql}"

    return Domain(type_, [*map(float, texts), float("nan")], literal)


def times(type_):
    """Around midnight, before 1970, and on both sides of a change to summer time."""
    unit, zone = getattr(type_, "unit", "D"), getattr(type_, "tz", None)
    days = pd.to_datetime(["1969-12-31", "2024-03-30", "2024-03-31", "2024-04-01"]).as_unit("ns")
    moments = [day + step * pd.Timedelta(1, unit) for day in days for step in (0, 1)]
    finest = "us" if zone else "ns"  # as far as DuckDB goes

    def literal(random):
        moment = pick(random, moments) + pick(random, [0, 0, 1, -1]) * pd.Timedelta(1, pick(random, [finest, "s", "h"]))
        sql = f"(TIMESTAMP '{moment}' AT TIME ZONE '{zone}')" if zone else f"TIMESTAMP_NS '{moment}'"
        if random.random() < 0.3:
            shown = moment.tz_localize(zone or "UTC").tz_convert(pick(random, ["UTC", "Asia/Kolkata"]))
            return quoted(shown.isoformat().replace("+00:00", "Z")), sql
        return pick(random, [moment.isoformat().removesuffix("T00:00:00"), quoted(str(moment))]), sql

    return Domain(type_, [m.date() if unit == "D" else m.tz_localize(zone) for m in moments], literal)


def texts(type_, values, others=(), sql=""):
    def literal(random):
        text = quoted(pick(random, [*values, *others]))
        return text, text + sql

    return Domain(type_, values, literal)


def booleans(random):
    text = pick(random, ["true", "False", "TRUE", "0", "1"])
    return text, f"'{text}'::BOOLEAN"


def uuids():
    values = [uuid.UUID(int=n) for n in (1, 2**64, 2**127 - 1, 2**127, 2**128 - 1)]

    def literal(random):
        text = str(pick(random, [*values, uuid.UUID(int=7)]))
        return pick(random, [text, quoted(text), quoted(text.upper())]), f"'{text}'::UUID"

    return Domain(pa.uuid(), [value.bytes for value in values], literal)


def decimals(*texts):
    return [Decimal(text) for text in texts]


DOMAINS = {
    "i8": exact_numbers(pa.int8(), [-128, -1, 0, 2, 10, 127], 1),
    "i64": exact_numbers(pa.int64(), [-(2**63), 1 - 2**62, 2 - 2**62, 0, 2**53, 2**53 + 1, 2**63 - 1], 1),
    "u32": exact_numbers(pa.uint32(), [0, 5, 2**31, 2**32 - 1], 1),
    "u64": exact_numbers(pa.uint64(), [0, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], 1),
    "price": exact_numbers(pa.decimal128(5, 2), decimals("-999.99", "-0.01", "0", "1.1", "10", "999.99"), "0.01"),
    "wide": exact_numbers(pa.decimal128(30, 4), decimals("-1e19", "0.0001", "1e19", f"{10**19}.0001"), "0.0001"),
    "f32": floats(pa.float32(), "FLOAT"),
    "f64": floats(pa.float64(), "DOUBLE"),
    "flag": Domain(pa.bool_(), [False, True], booleans),
    "day": times(pa.date32()),
    "t_s": times(pa.timestamp("s")),
    "t_ms": times(pa.timestamp("ms")),
    "t_ns": times(pa.timestamp("ns")),
    "utc": times(pa.timestamp("ms", "UTC")),
    "paris": times(pa.timestamp("us", "Europe/Paris")),
    "word": texts(pa.string(), ["B", "a", "a b", "it's", "x/y=z", "é", "𝄞"], ["", "b", "ｚ"]),
    "digits": texts(pa.string(), ["001", "01", "1", "1.1", "1.10", "10", "2"], ["1.0", "0"]),
    "size": texts(pa.dictionary(pa.int8(), pa.string(), ordered=True), SIZES, sql="::size"),
    "key": uuids(),
}
# A folder's name cannot tell the order of a category, the width of a float or the name of a zone.
HIVE_KEYS = [name for name in DOMAINS if name not in ("size", "f32", "paris")]


def random_table(random):
    """Each column has nulls, and either runs of equal values, which row groups' statistics can rule out, or none."""
    columns = {"row": pa.array(range(ROWS))}
    for name, domain in DOMAINS.items():
        count = len(domain.values)
        runs = np.repeat(random.permutation(count + 1), -(-ROWS // (count + 1)))[:ROWS]
        places = runs if random.random() < 0.7 else random.permutation(runs)
        places = pa.array(places, pa.int8(), mask=places == count)
        if name == "size":
            columns[name] = pa.DictionaryArray.from_arrays(places, SIZES, ordered=True)
        else:
            columns[name] = pa.array(domain.values, domain.type).take(places)
    return pa.table(columns)


def oracle_of(table):
    """A DuckDB connection with the table as `t`. NaN is null there, as it is for us."""
    connection = duckdb.connect(config={"threads": 1})
    connection.execute(f"SET TimeZone = 'UTC'; CREATE TYPE size AS ENUM {tuple(SIZES)}")
    connection.register("given", table)
    replaced = "nullif(f32, 'nan') AS f32, nullif(f64, 'nan') AS f64, size::VARCHAR::size AS size"
    connection.execute(f"CREATE TABLE t AS SELECT * REPLACE ({replaced}) FROM given")
    return connection


def write_stored(table, folder, random):
    folder.mkdir()
    for i in range(2):
        settings = {"row_group_size": int(random.integers(5, 40)), "store_decimal_as_integer": random.random() < 0.5}
        pq.write_table(table.slice(i * ROWS // 2, ROWS // 2), folder / f"{i}.parquet", **settings)


def write_hive(table, connection, key, others, folder, random):
    """Folders by one key, as pyarrow or DuckDB spells them."""
    if key != "key" and random.random() < 0.5:
        pq.write_to_dataset(table.select(["row", key, *others]), folder, partition_cols=[key], row_group_size=10)
    else:
        names = ", ".join(f'"{name}"' for name in ["row", key, *others])
        connection.execute(f"COPY (SELECT {names} FROM t) TO '{folder}' (FORMAT parquet, PARTITION_BY (\"{key}\"))")


def random_filter(random, names, depth=0):
    """The filter, and the same condition in SQL."""
    form = pick(random, ["compare"] * 4 + ["in", "in", "null"] + ["not", "and", "or"] * (2 - depth))
    if form == "not":
        return tuple(f"not ({side})" for side in random_filter(random, names, depth + 1))
    if form in ("and", "or"):
        pairs = zip(random_filter(random, names, depth + 1), random_filter(random, names, depth + 1), strict=True)
        return tuple(f"({a}) {form} ({b})" for a, b in pairs)
    name, negation = pick(random, names), pick(random, ["", "not "])
    if form == "null":
        return (f'"{name}" is {negation}null',) * 2
    if form == "in":
        sides = zip(*(DOMAINS[name].literal(random) for _ in range(random.integers(1, 5))), strict=True)
        return tuple(f'"{name}" {negation}in ({", ".join(side)})' for side in sides)
    op = pick(random, ["<", "<=", ">", ">=", "=", "!="])
    return tuple(f'"{name}" {op} {side}' for side in DOMAINS[name].literal(random))
