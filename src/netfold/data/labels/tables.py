"""Label files with columns: an index beside each name, or a header that says where the names are."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from netfold.data.labels.readings import Reading, index_in, is_consecutive, listed, numbered
from netfold.errors import InputError

DELIMITERS = ",;\t|:="
# Headers, with spaces and underscores taken out. Of several columns of names, the first here wins.
NAME_HEADERS = ("displayname", "classname", "labelname", "categoryname", "name", "label", "class", "category")
_INDEX_HEADER = re.compile(r"(class|label|category)?(index|idx|id|number|no|nr|#)?")
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")


@dataclass(frozen=True)
class _Table:
    """`body` has the rows below `header` whose cell in `column` is an index. `strays` are those among them without."""

    delimiter: str
    column: int
    header: list[str]
    body: list[list[str]]
    strays: list[list[str]]

    @property
    def numbers(self) -> list[int]:
        return [number for row in self.body if (number := _index_at(row, self.column)) is not None]

    def names(self) -> list[str]:
        if (place := _name_column(self.header, self.column)) is not None:
            return _column(self.body, self.header, place, self.delimiter)
        parts = [row[1:] if self.column == 0 else row[: self.column] for row in self.body]
        return [unquoted(self.delimiter.join(row)) for row in without_remarks(parts)]


def table_readings(text: str, delimiters: str, allow_gaps: bool) -> list[Reading]:
    """Empty for a file that is no table."""
    split = {delimiter: rows for delimiter in delimiters if delimiter in text and (rows := _filled(text, delimiter))}
    tables = [table for delimiter, rows in split.items() for table in _indexed(rows, delimiter)]
    tables = [table for table in tables if allow_gaps or is_consecutive(table.numbers)]
    if tables:
        best = min(map(_doubts, tables))
        tables = [table for table in tables if _doubts(table) == best]
        if strays := tables[0].strays:
            raise unnumbered(tables[0].delimiter.join(strays[0]))
        # Where the names are numbers too, either column may be the index.
        rivals = [table for table in tables if table.delimiter == tables[0].delimiter]
        rivals = rivals if all(index_in(name) is not None for name in rivals[0].names()) else rivals[:1]
        return [reading for table in rivals for reading in numbered(list(zip(table.numbers, table.names())))]
    for delimiter, (header, *body) in split.items():
        if len(header) > 1 and body and (place := _name_column(header)) is not None:
            return list(listed(_column(body, header, place, delimiter), f"the column {header[place]!r}"))
    return []


def unnumbered(line: str) -> InputError:
    return InputError(f"numbers its lines, but not {line!r}; give that line a number from 0 up, or delete it")


def rows_of(text: str, delimiter: str) -> list[list[str]]:
    """The cells keep their spaces, so that joining them gives the text back. Empty ones at a row's end are dropped."""
    spaced = re.search(rf'{re.escape(delimiter)} +"', text) is not None
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True))
    except csv.Error:  # the quotes are part of some name
        spaced, rows = False, [line.split(delimiter) for line in text.split("\n")]
    return [[" " * spaced + cell for cell in dropwhile(lambda cell: not cell.strip(), row[::-1])][::-1] for row in rows]


def without_remarks(rows: Sequence[list[str]]) -> Sequence[list[str]]:
    """Further columns stay part of the name, except a last one that says the same of every class."""
    widths, last = {len(row) for row in rows}, {row[-1] for row in rows[1:] if row}
    is_remark = len(rows) > 3 and len(widths) == 1 and widths != {1} and len(last) == 1
    return [row[:-1] for row in rows] if is_remark and not last.pop().startswith(" ") else rows


def unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text.strip())
    return match[2].replace('""', '"') if match else text.strip()


def header_word(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell).lower()


def _filled(text: str, delimiter: str) -> list[list[str]]:
    return [row for row in rows_of(text, delimiter) if row]


def _index_at(row: Sequence[str], column: int) -> int | None:
    return index_in(unquoted(row[column])) if row and column < len(row) else None


def _indexed(rows: list[list[str]], delimiter: str) -> Iterator[_Table]:
    """The index is the first column or the last, or any one where all rows are as wide."""
    for column in (0, -1, *range(1, len(rows[-1]) - 1)):
        places = [place for place, row in enumerate(rows) if _index_at(row, column) is not None]
        if 2 * sum(len(rows[place]) > 1 for place in places) <= len(places):
            continue
        header = rows[places[0] - 1] if places[0] else []
        body, below = [rows[place] for place in places], rows[places[0] :]
        table = _Table(delimiter, column, header, body, [row for row in below if _index_at(row, column) is None])
        has_header = _name_column(header, column) is not None
        if 2 * len(body) <= len(below if has_header else rows):
            continue
        is_called_index = has_header and column < len(header) and _INDEX_HEADER.fullmatch(header_word(header[column]))
        # Other numbers may be counts of samples, or parts of names such as 16:9 and 1,500.
        may_be_other = has_header or all(index_in(name) is not None for name in table.names())
        if is_called_index or is_consecutive(table.numbers) or not may_be_other:
            yield table


def _doubts(table: _Table) -> tuple[bool, bool]:
    return bool(table.strays), not is_consecutive(table.numbers)


def _name_column(header: Sequence[str], index_column: int | None = None) -> int | None:
    words = [header_word(cell).removesuffix("s") for cell in header]
    if index_column is not None and words and index_column < len(words):
        words[index_column] = ""
    known = (word.removesuffix("s") for word in NAME_HEADERS)
    return next((words.index(word) for word in known if word in words), None)


def _column(body: Sequence[list[str]], header: Sequence[str], place: int, delimiter: str) -> list[str]:
    """A row that is wider than the header has the delimiter in its name."""
    return [unquoted(delimiter.join(row[place : place + 1 + max(0, len(row) - len(header))])) for row in body]
