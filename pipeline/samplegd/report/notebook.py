"""A summary's pieces as HTML, for a notebook."""

from collections.abc import Iterable
from html import escape

from samplegd.report.parts import Table
from samplegd.report.wording import shown


def as_html(pieces: Iterable[str | Table]) -> str:
    parts = (
        _table(piece) if isinstance(piece, Table) else piece.strip() and f"<p>{escape(piece.strip())}</p>"
        for piece in pieces
    )
    return f"<div>{''.join(parts)}</div>"


def _table(table: Table) -> str:
    def line(values: Iterable[object], tag: str) -> str:
        sides = ((value, "left" if k < table.left else "right") for k, value in enumerate(values))
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align: {side}">{escape(shown(v))}</{tag}>' for v, side in sides)
            + "</tr>"
        )

    head = f"<thead>{line(table.headers, 'th')}</thead>" if table.headers else ""
    note = f"<p>{escape(table.caption)}</p>" if table.caption else ""
    return f"<table>{head}<tbody>{''.join(line(row, 'td') for row in table.rows)}</tbody></table>{note}"
