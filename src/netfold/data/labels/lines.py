"""Label files with a name on each line, perhaps beside a number."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, pairwise

from netfold.data.labels.readings import INDEX, Reading, is_consecutive, listed, numbered, require_distinct
from netfold.data.labels.tables import (
    DELIMITERS,
    NAME_HEADERS,
    header_word,
    rows_of,
    table_readings,
    unnumbered,
    unquoted,
    without_remarks,
)

_COMMENT = re.compile(r"^(?:#+|//) +\S.*\n?", re.MULTILINE)
_SEPARATOR_LINE = re.compile(r"\Asep=(.)\n")  # Excel's
_NUMBER_FIRST = re.compile(rf"(?P<index>{INDEX})(?:(?P<gap>[.)]?\s+(?:-\s+)?)(?P<name>.+))?")
_NUMBER_LAST = re.compile(rf"(?P<name>.*\S)(?P<gap>\s+)(?P<index>{INDEX})")
_HEADING_WORD = re.compile(r"(?<![a-z])(labels?|class(es)?|names?|categor(y|ies))(?![a-z])|^#.", re.IGNORECASE)
_HEADINGS = {*NAME_HEADERS, *(f"{word}s" for word in NAME_HEADERS), "classes", "categories"}
_RULE = re.compile(r"[-=*_]{3,}")


def line_readings(text: str) -> list[Reading]:
    stated = _SEPARATOR_LINE.match(text)
    text = _COMMENT.sub("", _SEPARATOR_LINE.sub("", text))
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    spaced = _spaced(lines)
    is_counted = bool(spaced) and is_consecutive([number for number, _, _ in spaced])
    if tables := table_readings(text, stated[1] if stated else DELIMITERS, allow_gaps=not is_counted):
        return tables
    if spaced:
        return _spaced_readings(spaced, list(_plain(text)), len(lines))
    _refuse_broken_numbering(lines)
    return list(_plain(text))


def _refuse_broken_numbering(lines: Sequence[str]) -> None:
    """Lines that start as `0 cat`, `1 dog` do are numbered, whatever goes wrong further down."""
    body = list(dropwhile(lambda line: not _NUMBER_FIRST.fullmatch(line), lines))
    matches = [match for match in map(_NUMBER_FIRST.fullmatch, body) if match and match["name"]]
    entries = [(int(match["index"]), match["name"]) for match in matches]
    numbers, stems = [number for number, _ in entries[:3]], _stems(name for _, name in entries[:3])
    if numbers == [0, 1, 2] and len(set(stems)) == 3 and 2 * len(entries) > len(lines):
        require_distinct(entries)
        if stray := next((line for line in body if not _NUMBER_FIRST.fullmatch(line)), None):
            raise unnumbered(stray)


def _stems(names: Iterable[str]) -> list[str]:
    return [name.lower().removesuffix("s") for name in names if name.lower() not in ("???", "n/a")]


def _spaced(lines: Sequence[str]) -> list[tuple[int, str, str]]:
    """Each line's number, name and the gap between them, if a space sets a number of its own apart on every line."""
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = list(dropwhile(lambda match: match is None, map(form.fullmatch, lines)))
        found = [(int(match["index"]), unquoted(match["name"] or ""), match["gap"] or "") for match in matches if match]
        numbers = [number for number, _, _ in found]
        if len(set(numbers)) != len(matches) or 2 * sum(bool(name) for _, name, _ in found) <= len(lines):
            continue
        if form is _NUMBER_FIRST or (is_consecutive(numbers) and 0 in numbers):
            return found
    return []


def _spaced_readings(found: list[tuple[int, str, str]], plain: list[Reading], line_count: int) -> list[Reading]:
    """`1 cat` is an index and a name, and `1 euro` is a name. The other lines tell which, or else both remain."""
    numbers = [number for number, _, _ in found]
    indexed = list(numbered([(number, name) for number, name, _ in found]))
    stems = _stems(name for _, name, _ in found)
    if len(stems) > 1 and len(set(stems)) == 1:
        return plain
    if any(gap != " " for _, name, gap in found if name):
        return indexed
    steps = [later - earlier for earlier, later in pairwise(sorted(numbers))]
    if 4 * steps.count(1) < 3 * len(steps):  # too many gaps for a data set's ids
        whole = plain if min(numbers) else [replace(reading, suits=()) for reading in plain]
        return [reading for reading in indexed if reading.count != len(numbers)] + whole
    if min(numbers) == 0:
        return indexed
    if len(stems) == 1 or 4 * len(set(stems)) <= 3 * len(stems):
        return indexed + plain
    # A line above the numbers may be a heading, or the name of class 0.
    above = [reading for reading in plain if reading.count == line_count > len(numbers)]
    return indexed + [replace(reading, suits=()) for reading in above]


def _plain(text: str) -> Iterator[Reading]:
    names = _names(text)
    if len(names) == 1 and "," in names[0]:
        yield from listed([unquoted(cell) for cell in rows_of(text, ",")[0]], "commas between the names")
    start = next((place for place, name in enumerate(names) if name), 0)
    title, rest = names[start] if names else "", names[start + 1 :]
    is_underlined = bool(rest) and _RULE.fullmatch(rest[0]) is not None
    is_heading = is_underlined or header_word(title) in _HEADINGS or (len(title) > 1 and title.endswith(":"))
    if not is_heading:
        yield from _with_blanks(names, "")
    stands_apart = len(rest) > 2 and not rest[0] and all(rest[1:])
    if is_heading or stands_apart or _HEADING_WORD.search(title):
        below = list(dropwhile(lambda name: not name, rest[is_underlined:]))
        below = below[1:] if below and not is_heading and header_word(below[0]) in _HEADINGS else below
        yield from _with_blanks(below, f"{title!r} as a heading and ")


def _with_blanks(names: Sequence[str], how: str) -> Iterator[Reading]:
    """An empty line may stand for a class, or for nothing. So may one of bare separators."""
    filled = [name for name in names if name.strip(",;")]
    if len(filled) == len(names):
        yield from listed(names, f"{how}a class on each line")
        return
    yield from listed(filled, f"{how}blank lines skipped")
    yield from listed(names, f"{how}a class for each blank line")


def _names(text: str) -> list[str]:
    """One for each line, or for each quoted run of lines, up to the last that is not blank."""
    lines = [line.strip() for line in text.rstrip().split("\n")]
    for separator in ",;":
        if len(lines) > 1 and all(separator in line for line in lines[:-1] if line):
            return [unquoted(separator.join(row)) for row in without_remarks(rows_of(text.rstrip(), separator))]
    rows = rows_of(text.rstrip(), ",")
    has_line_breaks = len(rows) < len(lines) and '"' not in lines  # a lone quote is a name in a list of characters
    return [unquoted(",".join(row)) for row in rows] if has_line_breaks else list(map(unquoted, lines))
