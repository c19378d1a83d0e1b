"""The table of TensorFlow ops that can be imported. The modules in `converters` fill it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from netfold.importers.tensorflow.items import Item
from netfold.ir.tables import Function, registration

Convert: TypeAlias = Callable[..., Item | Sequence[Item]]


@dataclass(frozen=True)
class Converter:
    convert: Convert
    structure: Mapping[str, int]
    outputs: tuple[str, ...]
    limits: str
    containers: bool


CONVERTERS: dict[str, Converter] = {}


def converts(
    *op_types: str,
    structure: Mapping[str, int] | None = None,
    outputs: Sequence[str] = (),
    limits: str = "",
    containers: bool = False,
) -> Callable[[Function], Function]:
    """Makes `convert(b, layer, *operands)` the importer of these ops. It gives one result, or the first few.

    structure:  the inputs whose values decide the shape of the result, each with its place: `{"shape": 1}`, or
                `{"axis": -1}` for the last. They are not among the operands: the function reads them from the layer,
                which falls back on an attribute of that name.
    outputs:    TensorFlow's names for the results of an op that has several, such as `("values", "indices")`, by
                which a function's body refers to them. One result, or one list of results, needs none.
    limits:     what it refuses, for the page of supported ops.
    containers: its operands may be other things than tensors, such as tensor lists.
    """
    return registration(
        CONVERTERS,
        op_types,
        lambda convert: Converter(convert, dict(structure or {}), tuple(outputs), limits, containers),
    )
