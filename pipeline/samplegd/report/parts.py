"""What a page is made of. All text is plain: the template escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    png: bytes
    wide: bool


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]  # none for a list of facts
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    marked: Sequence[int] = ()  # the rows that the verdict speaks of
    left: int = 1  # the leading columns that hold text


Item = Chart | Table | None  # None stands for what the record cannot show


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Item]
    text: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    verdict: str
    tiles: Sequence[tuple[str, str]]  # a figure, and what it is
    sections: Sequence[Section]
    credit: str = ""
