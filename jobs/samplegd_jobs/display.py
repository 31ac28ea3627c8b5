"""Print summaries. Names and values from the user's data are never read as markup."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from samplegd.report.text import shown

MOST_ROWS = 60  # of a table; the record has them all


def print_summary(pieces: Iterable[Any], out: str | None) -> None:
    from rich.console import Console

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # So wide that Rich never cuts a name or a number. A terminal wraps what is too long for it.
    console = Console(markup=False, highlight=False, emoji=False, width=10_000)
    for piece in pieces:
        console.print(piece)
    if out:
        console.print(f"\nWritten to {out}")


def table(headers: Sequence[str], rows: Sequence[Sequence[Any]], left: int = 1) -> Any:
    """The first `left` columns are text. Numbers are formatted, and a long table is cut."""
    from rich.console import Group
    from rich.table import Table

    made = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        made.add_column(shown(header), justify="left" if index < left else "right")
    for row in rows[:MOST_ROWS]:
        made.add_row(*map(shown, row))
    rest = len(rows) - MOST_ROWS
    return Group(made, f"... and {rest:,} more: see --json") if rest > 0 else made
