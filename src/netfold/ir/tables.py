"""Tables of ops that the modules of a package fill, a family of ops in each."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Row = TypeVar("Row")


def registration(
    table: dict[str, Row], names: Iterable[str], row: Callable[[Any], Row]
) -> Callable[[Function], Function]:
    """A decorator that enters `row(function)` under each name."""

    def register(function: Function) -> Function:
        table.update(dict.fromkeys(names, row(function)))
        return function

    return register


def import_families(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
