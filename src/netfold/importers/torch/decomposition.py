"""Bringing an exported program down to the ops that have converters, with no op that writes in place."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from netfold.importers.torch.arguments import name_of
from netfold.importers.torch.table import converter_of


def decomposed(program: Any, declined: Collection[Any]) -> Any:
    """An op that has a converter stays whole, unless it is among `declined`."""
    table = torch.export.default_decompositions()
    for target in list(table.keys()):
        if converter_of(name_of(target)) and target not in declined:
            del table[target]
    return program.run_decompositions(table)
