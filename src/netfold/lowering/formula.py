"""The arithmetic of a fused region without its shapes, so that equal regions share a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from netfold.ir import DType, Op, Value
from netfold.lowering.regions import Fused
from netfold.ops import Broadcast, Constant


@dataclass(frozen=True)
class Load:
    operand: int


@dataclass(frozen=True)
class Literal:
    number: float


@dataclass(frozen=True)
class Anchor:
    """The result of the region's matmul or windowed op."""


@dataclass(frozen=True)
class Term:
    """`arguments` are the places of earlier terms."""

    what: Load | Literal | Anchor | Op
    dtype: DType
    arguments: tuple[int, ...] = ()


Formula: TypeAlias = tuple[Term, ...]  # the last term is the result


def copy_formula(dtype: DType) -> Formula:
    return (Term(Load(0), dtype),)


def formula_of(region: Fused) -> tuple[Formula, list[Value]]:
    """The formula, and the inputs of the body that its loads stand for."""
    terms: list[Term] = []
    places: dict[Value, int] = {}
    loaded: list[Value] = []

    def add(value: Value, term: Term) -> None:
        places[value] = len(terms)
        terms.append(term)

    anchor = region.anchor
    for node in region.body.nodes:
        if node is anchor:
            add(node.output, Term(Anchor(), node.output.dtype))
            continue
        for value in node.inputs:
            if value not in places:
                add(value, Term(Load(len(loaded)), value.dtype))
                loaded.append(value)
        if isinstance(node.op, Broadcast):
            places[node.output] = places[node.inputs[0]]
        elif isinstance(node.op, Constant):
            add(node.output, Term(Literal(node.op.tensor.array.item()), node.output.dtype))
        else:
            add(node.output, Term(node.op, node.output.dtype, tuple(places[value] for value in node.inputs)))
    return tuple(terms), loaded
