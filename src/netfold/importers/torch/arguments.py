"""Putting the arguments of a call in the order and the types that converters take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from netfold.importers.torch.tensors import element_type

_STORAGE_ONLY = frozenset(
    ("device", "layout", "memory_format", "pin_memory", "non_blocking", "requires_grad", "generator")
)


def name_of(target: Any) -> str:
    """Such as "aten.add.Tensor", "higher_order.cond.default" or "python.floordiv.default"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    space = "higher_order" if isinstance(target, torch._ops.HigherOrderOperator) else "python"
    return f"{space}.{getattr(target, '__name__', target)}.default"


def by_schema(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    placed: list[Any] = []
    named: dict[str, Any] = {}
    for place, formal in enumerate(target._schema.arguments):
        if formal.name in _STORAGE_ONLY:
            continue
        item = args[place] if place < len(args) else kwargs.get(formal.name, formal.default_value)
        if isinstance(item, int) and "ScalarType" in str(formal.real_type):
            item = torch.ops.aten.empty([], dtype=item).dtype  # a schema's default is a code
        if isinstance(item, torch.dtype):
            item = element_type(item)
        if formal.N and item is not None:  # `int[2] stride` may be given as one number
            items = list(item) if isinstance(item, list | tuple) else [item]
            item = items * formal.N if len(items) == 1 else items
        if formal.kwarg_only:
            named[formal.name] = item
        else:
            placed.append(item)
    return placed, named
