"""Cuts the text form into tokens, and keeps the line of each for errors."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from netfold.errors import ModelError

T = TypeVar("T")

_TOKEN = re.compile(
    r"""
      (?P<blank>\s+|\#[^\n]*)
    | (?P<string>"[^"\\\n]*(?:\\.[^"\\\n]*)*")
    | (?P<float>-?(?:[0-9]+(?:\.[0-9]+(?:e[-+]?[0-9]+)?|e[-+]?[0-9]+)|(?:inf|nan)\b))
    | (?P<integer>[0-9]{1,400})
    | (?P<value>%\w+)
    | (?P<symbol>\$(?:"[^"\\\n]*(?:\\.[^"\\\n]*)*"|[\w\x80-\U0010ffff]+))
    | (?P<word>[A-Za-z_](?:\w|\.(?=\w))*)
    | (?P<mark>==|<=|\.\.|[-+*@=:,(){}\[\]])
    | (?P<stray>"[^\n]*|.)  # an unclosed string is not searched again from each of its quotes
    """,
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int


class Tokens:
    """A cursor over the tokens of a text."""

    def __init__(self, text: str) -> None:
        self._tokens: list[Token] = []
        line = 1
        for match in _TOKEN.finditer(text):
            if match.lastgroup == "blank":
                line += match[0].count("\n")
            else:
                self._tokens.append(Token(str(match.lastgroup), match[0], line))
        self._tokens.append(Token("end", "", self._tokens[-1].line if self._tokens else 1))
        self._position = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def accept(self, text: str) -> bool:
        """Steps over the next token if it is `text`."""
        found = self.peek().text == text
        self._position += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def take(self, kind: str, description: str) -> str:
        token = self.peek()
        if token.kind != kind:
            raise self.unexpected(description)
        self._position += 1
        return token.text

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        return sign * int(self.take("integer", "an integer"))

    def string(self) -> str:
        return self._unquoted(self.take("string", "a quoted string"))

    def symbol_name(self) -> str:
        name = self.take("symbol", "a symbol, such as $batch")[1:]
        return self._unquoted(name) if name.startswith('"') else name

    def listed(self, opening: str, read: Callable[[], T], closing: str) -> list[T]:
        """What `read` gives for each item of a list with commas."""
        self.expect(opening)
        items = []
        while not self.accept(closing):
            items.append(read())
            if not self.accept(",") and self.peek().text != closing:
                raise self.unexpected(f"',' or {closing!r}")
        return items

    def error(self, problem: str, line: int | None = None) -> ModelError:
        """An error at `line`, or else at the token that was taken last."""
        return ModelError(f"line {line or self.peek(-1 if self._position else 0).line}: {problem}")

    def unexpected(self, expected: str) -> ModelError:
        token = self.peek()
        found = "the end of the text" if token.kind == "end" else repr(token.text[:40])
        return self.error(f"expected {expected}, but found {found}", token.line)

    def _unquoted(self, quoted: str) -> str:
        try:
            return str(json.loads(quoted))
        except ValueError:
            raise self.error(f"{quoted[:40]!r} is not a valid string") from None
