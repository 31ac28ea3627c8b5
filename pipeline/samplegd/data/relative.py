"""`today` and `latest` in filters. They are replaced by plain values once, before a job opens its data.

So every step of a run sees the same days, and a model records which rows it really held out.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.filters.parser import TOKEN
from samplegd.data.listing import Listing, is_path, list_files
from samplegd.data.opening import open_source
from samplegd.data.schema import Column, find
from samplegd.data.source import Partition, Source
from samplegd.data.tables.fields import repeated
from samplegd.data.values import Moment, as_levels, kind_of, value_of
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.options import SourceOptions

RELATIVE = re.compile(r"(today|latest)(?:\s*([-+])\s*(\d{1,6}))?(?![^\s<>=!()\[\],&|])", re.I | re.A)
COMPARISONS = ("<", "<=", ">", ">=", "=", "==", "!=", "<>")
WHOLE, COMPACT_DATE = re.compile(r"-?\d+", re.A), re.compile(r"(19|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def today() -> date:
    """Return the date on this machine's clock."""
    return date.today()


def settled[Filtered: SourceOptions](data: Any, options: Filtered, runner: Runner) -> Filtered:
    """Return the options with plain values for `today` and `latest`. Only filters that use them cost any reading."""
    texts = [*options.filter, options.holdout_filter or ""]
    if not any(True for text in texts for _ in _mentions(text)):
        return options
    data = list_files(data, options.storage_options, options.snapshot) if is_path(data) else data
    columns = _Columns(data, SourceOptions(snapshot=options.snapshot, storage_options=options.storage_options), runner)
    value = partial(_value, today(), cache(columns.latest))
    held = options.holdout_filter and _replaced(options.holdout_filter, "--holdout-filter", value)
    return replace(
        options, filter=tuple(_replaced(text, "--filter", value) for text in options.filter), holdout_filter=held
    )


def _mentions(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each relative value in a filter, with the column that it is compared with."""
    at, before, column = 0, list[str](), None
    while token := TOKEN.match(text, at):
        word, at = token[str(token.lastgroup)], token.end()
        if column is not None and (found := RELATIVE.match(text, token.start(str(token.lastgroup)))):
            yield column, found
            at = found.end()
        if word in COMPARISONS or word.lower() == "in":
            name = next((each for each in reversed(before) if each.lower() != "not"), "")
            column = name[1:-1].replace(name[0] * 2, name[0]) if name[:1] in ("'", '"', "`") else name
        elif word in (")", "]") or (before and before[-1] in COMPARISONS):
            column = None
        before.append(word)


def _replaced(text: str, option: str, value: Callable[[str, re.Match[str], str], str]) -> str:
    for column, found in reversed(list(_mentions(text))):
        text = text[: found.start()] + value(column, found, option) + text[found.end() :]
    return text


def _value(day: date, latest: Callable[..., str | None], column: str, found: re.Match[str], option: str) -> str:
    """Return the text of a relative value. A bare word stays a word where the column holds other text."""
    is_today, days = found[1].lower() == "today", int(found[2] + found[3]) if found[2] else 0
    base = latest(column, option, is_today)
    if base is None and not found[2]:
        return found[0]
    if base is None or (is_today and WHOLE.fullmatch(base) and not COMPACT_DATE.fullmatch(base)):
        kinds = "dates or times" if is_today else "dates, times or whole numbers"
        raise InputError(f"{option}: {found[0]!r} needs a column of {kinds}, and {column!r} holds none.")
    try:
        if COMPACT_DATE.fullmatch(base):
            return f"{(day if is_today else date.fromisoformat(base)) + timedelta(days):%Y%m%d}"
        if WHOLE.fullmatch(base):
            return str(int(base) + days)
        start = day if is_today else date.fromisoformat(base[:10])
        return f"{start + timedelta(days)}{'' if is_today else base[10:].replace(' ', 'T')}"
    except OverflowError, ValueError:
        raise InputError(f"{option}: {found[0]!r} is no date, for column {column!r}.") from None


class _Columns:
    """Finds the latest value of a column in all the data, as text."""

    def __init__(self, data: Any, options: SourceOptions, runner: Runner) -> None:
        self.data, self.options, self.runner = data, options, runner
        self.source: Callable[[], Source] = cache(partial(open_source, data, options, runner))

    def latest(self, name: str, option: str, any_will_do: bool) -> str | None:
        """Return None if the column holds neither times nor whole numbers. A partition key needs no file opened."""
        if isinstance(self.data, Listing) and all(isinstance(f.keys.get(name), str) for f in self.data.files):
            return _latest_of([file.keys[name] for file in self.data.files])
        if isinstance(self.data, Listing) and (stated := _latest_partition(self.data, name)):
            return stated
        source = self.source()
        column = find(source.columns, name, option)
        if any_will_do and column.kind == "time":
            return str(datetime.min.date())
        if column.kind not in ("time", "text") and not pa.types.is_integer(column.type):
            return None
        # Data grows at its end. What is there rules out most other row groups, by their statistics.
        last = self._read(replace(source, partitions=source.partitions[-1:]), column)
        if last is not None and (any_will_do or len(source.partitions) == 1):
            return last
        if last is not None and isinstance(self.data, Listing) and column.kind != "text":
            later = f"`{name.replace('`', '``')}` >= '{last}'"
            source = open_source(self.data, replace(self.options, filter=(later,)), self.runner)
        return self._read(source, column)

    def _read(self, source: Source, column: Column) -> str | None:
        task = partial(_latest_in, source.schema([column.name], [column.name]), column.hive)
        return self.runner.fetch(self.runner.fold(task, source.partitions, _latest_of, "latest"))


def _latest_partition(listing: Listing, name: str) -> str | None:
    """Return a table's greatest partition value of times or whole numbers, if a live row is sure to have it."""
    if not all(file.table and name in file.keys for file in listing.files):
        return None
    valued = [file for file in listing.files if file.keys[name] is not None]
    if not valued or not all(isinstance(f.keys[name], date) or type(f.keys[name]) is int for f in valued):
        return None
    greatest = max(file.keys[name] for file in valued)
    for table in (file.table for file in valued if file.keys[name] == greatest):
        if table and table.rows and not table.deletes:
            type_ = next(field.type for field in table.fields if field.name == name)
            if pa.types.is_integer(type_) or kind_of(type_) == "time":
                return str(as_levels(repeated(greatest, type_, 1))[0].as_py())
    return None


def _latest_in(schema: pa.Schema, hive: bool, partition: Partition) -> str | None:
    found: list[str | None] = []
    for chunk in partition.chunks(schema):
        array = chunk.batch.column(0)
        if pa.types.is_dictionary(array.type):
            texts = array.dictionary.take(pc.unique(array.indices)).to_pylist()
            found.append(_latest_of([text for text in texts if hive or not WHOLE.fullmatch(text or "")]))
        else:
            found += as_levels(pa.repeat(pc.max(array), 1)).to_pylist()
    return _latest_of(found)


def _latest_of(texts: list[str | None]) -> str | None:
    """Return the text that spells the latest time, or without any times the greatest whole number."""
    values = {text: value_of(text) for text in set(texts) if text}
    times = {text: value.instant for text, value in values.items() if isinstance(value, Moment)}
    ranks = times or {text: int(text) for text in values if WHOLE.fullmatch(text)}
    return max(ranks, key=ranks.__getitem__, default=None)
