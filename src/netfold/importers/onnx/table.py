"""The table of ONNX ops that can be imported. The modules in `converters` fill it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from netfold.ir import Value

Convert: TypeAlias = Callable[..., Value | Sequence[Value]]
ConvertT = TypeVar("ConvertT", bound=Convert)


@dataclass(frozen=True)
class Converter:
    """`convert(b, layer, *operands)` gives the results of a node. An operand that the node leaves out is None.

    `structure` names the inputs whose values decide the shape of the result. They are not among the operands: the
    function reads them from the layer, which also finds them in the attributes of older opsets.
    """

    convert: Convert
    structure: tuple[str, ...] = ()
    limits: str = ""


CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str, structure: Sequence[str] = (), limits: str = "") -> Callable[[ConvertT], ConvertT]:
    """Adds a function to the table. `limits` says what it refuses, for the page of supported ops."""

    def register(convert: ConvertT) -> ConvertT:
        CONVERTERS.update(dict.fromkeys(op_types, Converter(convert, tuple(structure), limits)))
        return convert

    return register
