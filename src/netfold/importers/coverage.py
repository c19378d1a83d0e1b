"""What the generated pages of supported ops share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown, sorted by the first column."""
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (headings, *sorted(rows, key=lambda row: row[0])))
    return head + "|---" * len(headings) + "|\n" + "".join(body)
