"""Masks. ncnn has no cast, so a function of one integer or bool input is computed now, and looked up with Embed.

An input for which no table is exact is fed as float32.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.ncnn.layer import Layer
from netfold.exporters.ncnn.rules.lookups import InputTable
from netfold.ir import Array, Builder, DType, Graph, Node, Op, TensorType, Value, dtypes
from netfold.ir.interpreter import evaluate_op
from netfold.ir.rebuilding import rebuild
from netfold.ops.constants import compact_constant, scalar_constant
from netfold.passes.patterns import Elementwise
from netfold.rewrite import Outcome, Readers, decline, rule

_VALUES_TRIED = 2**18  # more than any vocabulary, so that a comparison with a token is right for every id
_DEEPEST = 24  # ops between the input and the result


class NoTableError(Exception):
    """Ends the lowering, which starts again with `input` fed as float32."""

    def __init__(self, input: str) -> None:
        self.input = input


@dataclass(frozen=True)
class WholeNumbers(Op):
    """The integers that a float32 input holds. `logic` computes with the floats in their place."""

    label = "cast"
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, operands[0].shape)


def fed_as_floats(graph: Graph, name: str) -> Graph:
    def start(b: Builder, x: Value) -> Value | None:
        return b.emit(WholeNumbers(x.dtype), b.input(name, dtypes.FLOAT32, x.shape)) if x.name == name else None

    return rebuild(graph, start=start)


@dataclass(frozen=True)
class _Function:
    """A value that depends on one input, whose elements come to their places by `moves`."""

    source: Value
    moves: tuple[Op, ...]


def _function(value: Value, seen: dict[Value, _Function | None], depth: int = 0) -> _Function | None:
    """Lists the values that it passes in `seen`, each after its operands."""
    op, found = value.op, None
    if value in seen or depth > _DEEPEST:
        return seen.get(value)
    if isinstance(op, Layer):
        found = _Function(value, ()) if op.kind == "Input" and not dtypes.is_float(value.dtype) else None
    elif isinstance(op, ops.Rearrangement):
        inner = _function(value.operands[0], seen, depth + 1)
        found = inner and _Function(inner.source, (*inner.moves, op))
    elif isinstance(op, ops.Elementwise):
        parts = {_function(operand, seen, depth + 1) for operand in value.operands if scalar_constant(operand) is None}
        found = parts.pop() if len(parts) == 1 else None
    seen[value] = found
    return found


def is_tabulated(value: Value) -> bool:
    return _function(value, {}) is not None


def _results(source: Value, steps: list[Value], numbers: Array) -> Array:
    """The last step's result for each of these values of the source."""
    tables, count = {source: numbers.astype(source.dtype)}, len(numbers)

    def column(value: Value) -> Array:
        number = compact_constant(value)
        return tables[value] if number is None else np.broadcast_to(number.ravel(), count)

    for value in steps:
        if isinstance(value.op, ops.Elementwise):
            (tables[value],) = evaluate_op(value.op, [column(operand) for operand in value.operands])
        elif value is not source:
            tables[value] = tables[value.operands[0]]
    return tables[steps[-1]]


def _extends_table(reader: Node) -> bool:
    return (
        isinstance(reader.op, ops.Elementwise) and reader.output.dtype == dtypes.FLOAT32 and is_tabulated(reader.output)
    )


@rule(Elementwise(), priority=4)
def tabulate(b: LayerBuilder, root: Value, readers: Readers) -> Outcome:
    """Embed takes an id beyond its table for the last, so equal rows at the end are left out."""
    seen: dict[Value, _Function | None] = {}
    if root.dtype != dtypes.FLOAT32 or (function := _function(root, seen)) is None:
        return decline("it is no float32 function of one integer input")
    if any(map(_extends_table, readers(root))):
        return decline("more can go into the table")
    source, (name,) = function.source, (value.name for value in function.source.operands)
    lowest, highest = int(dtypes.lowest(source.dtype)), int(dtypes.highest(source.dtype))
    if name in b.tables:  # the source has no answer for other ids
        lowest, highest = 0, min(highest, b.tables[name] - 1)
    count = highest + 1 if name in b.tables else min(highest + 1, _VALUES_TRIED)
    results = _results(source, list(seen), np.arange(count))
    bits = results.view(np.uint32)
    rows = min(int(np.flatnonzero(bits != bits[-1]).max(initial=0)) + 2, count)
    # Embed clamps, so the function must be flat beyond both ends of its table.
    below, above = np.arange(max(lowest, -_VALUES_TRIED), 0), np.array([highest >> shift for shift in range(64)])
    ends = ((np.append(below, lowest), bits[0]), (above[above >= count], bits[-1]))
    is_flat = all((_results(source, list(seen), numbers).view(np.uint32) == end).all() for numbers, end in ends)
    if not is_flat or (name not in b.tables and rows > _VALUES_TRIED // 8):
        raise NoTableError(name)
    value = b.emit(InputTable(0), b.constant(results[:rows].copy()), source)
    for move in function.moves:
        value = b.emit(move, value)
    return value


PATTERNS = (tabulate,)
