"""Holds attributes to their annotations, which type rules and kernels take for granted."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from typing import Any, Literal

_BEYOND = {int: 2**63, float: 2**64}  # a `float` may be an element of any type, such as uint64


@functools.cache
def field_hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


@functools.cache
def declared_records(owner: type) -> dict[str, type]:
    """The dataclasses that the annotations of `owner` mention, by name."""
    found, pending = {}, list(field_hints(owner).values())
    while pending:
        hint = pending.pop()
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            found[hint.__name__] = hint
        pending.extend(typing.get_args(hint))
    return dict(found)


def conformed(item: object, hint: Any) -> object:
    """`item`, with a truth value as 0 or 1 where an integer belongs. Raises TypeError unless it fits `hint`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        for choice in arguments[:-1]:
            try:
                return conformed(item, choice)
            except TypeError:
                continue
        return conformed(item, arguments[-1])
    if origin is tuple and isinstance(item, tuple):
        hints = arguments[:1] * len(item) if arguments[-1] is ... else arguments
        if len(hints) == len(item):
            return tuple(map(conformed, item, hints))
    elif origin is Literal:
        if any(type(item) is type(choice) and item == choice for choice in arguments):
            return item
    elif isinstance(item, int) and hint in (int, float):
        if -(2**63) <= item < _BEYOND[hint]:
            return int(item) if hint is int else item
    elif hint is Any or isinstance(item, origin or hint):
        return item
    raise TypeError
