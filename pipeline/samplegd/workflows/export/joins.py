"""An absorbed or shrunk factor in SQL: a join to a list of its levels, which a database can hash."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from samplegd.design.effects import Effects
from samplegd.workflows.export import syntax as sql
from samplegd.workflows.export.syntax import Sql, number
from samplegd.workflows.export.values import Values


class Joined(NamedTuple):
    """A join, and each row's effect from it. That of an unseen level is 0."""

    join: exp.Join
    effect: Sql


def joined(values: Values, effects: Effects, alias: str) -> Joined:
    """Return the join of one factor. The list's columns have the names that SQLite gives them."""
    pairs = [pair for name in effects.columns for pair in _keys(values, name, effects.levels[name])]
    names = [f"column{k + 1}" for k in range(len(pairs) + 1)]
    *keys, effect = (exp.column(name, alias) for name in names)
    rows = zip(*(literals for _, literals in pairs), map(number, effects.values.tolist()), strict=True)
    named = [] if values.dialect.name == "sqlite" else list(map(exp.to_identifier, names))
    table = exp.Values(
        expressions=[exp.Tuple(expressions=list(row)) for row in rows],
        alias=exp.TableAlias(this=exp.to_identifier(alias), columns=named),
    )
    on = sql.chained(exp.And, [sql.binary(exp.EQ, subject, key) for (subject, _), key in zip(pairs, keys, strict=True)])
    return Joined(exp.Join(this=table, on=on, side="LEFT"), sql.call("COALESCE", sql.cast(effect), number(0)))


def _keys(values: Values, name: str, levels: pa.ChunkedArray) -> list[tuple[Sql, list[Sql]]]:
    """Return what to compare for one column: an expression, and its literal for each level.

    Null equals nothing, so where it is a level it borrows another's value, and a second key tells the two apart.
    """
    typed = values.types.get(name, "string") not in ("string", "binary")
    texts = levels.cast(pa.large_string())
    if texts.null_count == len(texts):
        return [(sql.case([(values.is_missing(name), number(1))], number(0)), [number(1) for _ in range(len(texts))])]
    stand_in = texts.drop_null()[0]
    subject, literals = values.matched(name, pc.fill_null(texts, stand_in).to_pylist(), typed)
    if not texts.null_count:
        return [(subject, literals)]
    filled = sql.call("COALESCE", subject, literals[pc.index(texts, stand_in).as_py()].copy())
    gap = sql.case([(values.is_missing(name), number(1))], number(0))
    return [(filled, literals), (gap, list(map(number, texts.is_null().to_pylist())))]
