"""What pages and summaries are made of. All text is plain: whatever displays it escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]  # a job's result, as `result.json` holds it
Fact = tuple[str, str]  # a label and its text


@dataclass(frozen=True)
class Chart:
    """A drawn figure. `name` goes into its file's name, and a `wide` one fills the page's width."""

    name: str
    title: str
    caption: str
    png: bytes
    wide: bool


@dataclass(frozen=True)
class Table:
    """Rows of values, which are formatted when they are displayed."""

    headers: Sequence[str]  # none for a list of facts
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    marked: Sequence[int] = ()  # the rows that the verdict speaks of
    left: int = 1  # the leading columns that hold text
    whole: bool = False  # a terminal shows every row, however many


Item = Chart | Table | None  # None stands for what the record cannot show


@dataclass(frozen=True)
class Section:
    """Charts and tables under one heading. It is left out if it has none."""

    title: str
    items: Sequence[Item]
    text: str = ""


@dataclass(frozen=True)
class Page:
    """A whole report: a headline, a few key figures, and sections."""

    title: str
    verdict: str
    tiles: Sequence[tuple[str, str]]  # a figure, and what it is
    sections: Sequence[Section]
    credit: str = ""
