"""Masks. ncnn has no cast, so a function of one integer or bool input is computed now, and looked up with Embed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.ncnn.layer import Layer
from netfold.exporters.ncnn.rules.lookups import InputTable
from netfold.ir import Array, Node, Op, Value, dtypes
from netfold.ir.interpreter import evaluate_op
from netfold.ops.constants import compact_constant, scalar_constant
from netfold.passes.patterns import Elementwise
from netfold.rewrite import Outcome, Readers, decline, rule

MOST_ROWS = 2048  # of a table that never settles, such as that of a plain cast; float16 counts exactly up to here
_VALUES_TRIED = 2**18  # more than any vocabulary, so that a comparison with a token is right for every id
_DEEPEST = 24  # ops between the input and the result
_MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Assume, ops.Slice)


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
    elif isinstance(op, _MOVES):
        inner = _function(value.operands[0], seen, depth + 1)
        found = inner and _Function(inner.source, (*inner.moves, op))
    elif isinstance(op, ops.Elementwise):
        parts = {_function(operand, seen, depth + 1) for operand in value.operands if scalar_constant(operand) is None}
        found = parts.pop() if len(parts) == 1 else None
    seen[value] = found
    return found


def is_tabulated(value: Value) -> bool:
    return _function(value, {}) is not None


def _results(source: Value, steps: list[Value]) -> Array:
    """The last step's result for each value of the source, from 0 up."""
    count = 2 if source.dtype == dtypes.BOOL else min(_VALUES_TRIED, int(dtypes.highest(source.dtype)) + 1)
    tables = {source: np.arange(count).astype(source.dtype)}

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
    results = _results(function.source, list(seen))
    bits = results.view(np.uint32)
    rows, highest = int(np.flatnonzero(bits != bits[-1]).max(initial=0)) + 2, len(results) - 1
    if rows > len(results) // 2 and len(results) > MOST_ROWS:
        rows, highest = MOST_ROWS, MOST_ROWS - 1
    value = b.emit(InputTable(0, highest), b.constant(results[:rows].copy()), function.source)
    for move in function.moves:
        value = b.emit(move, value)
    return value


PATTERNS = (tabulate,)
