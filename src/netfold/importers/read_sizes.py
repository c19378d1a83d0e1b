"""Giving symbols to integers that only a run can tell."""

from __future__ import annotations

import numpy as np

from netfold.ir import Array, Shape, Value, dims, dtypes
from netfold.ops import Cast, Concat, GraphBuilder, ReadSizes, Reshape, Slice, Transpose
from netfold.ops.constants import size_array

_MOST_READ = 64
_DEEPEST = 16
_INT64_RANGE = (-(2**63), 2**63 - 1)


class SizeReader:
    """Each value is read once, so that all the layers that use it agree on its symbols."""

    def __init__(self, b: GraphBuilder) -> None:
        self._b = b
        self._read: dict[tuple[Value, bool], Array] = {}

    def sizes(self, value: Value, signed: bool) -> Shape | None:
        """The elements of `value`, or None unless it is a few integers."""
        if not _is_readable(value):
            return None
        return tuple(self._elements(value, signed, _DEEPEST).ravel().tolist())

    def _elements(self, value: Value, signed: bool, depth: int) -> Array:
        """Looks through moves, so that the known elements of a vector stay known."""
        if (known := size_array(value)) is not None:
            return known
        op = value.op
        widens = isinstance(op, Cast) and np.can_cast(value.operands[0].dtype, value.dtype)
        moves = isinstance(op, Concat | Reshape | Transpose) or (signed and isinstance(op, Slice))
        if op and depth and (widens or moves) and not op.symbols and all(map(_is_readable, value.operands)):
            parts = [self._elements(operand, signed, depth - 1) for operand in value.operands]
            return parts[0] if widens else np.asarray(op.evaluate(*parts), object)
        for key in ((value, False), (value, signed)):
            if key in self._read:
                return self._read[key]
        low, high = _INT64_RANGE if signed else (0, dims.LARGEST_SIZE)
        shape = dims.static(value.shape) or ()
        symbols = tuple(self._b.fresh_symbol("read", low, high) for _ in np.ndindex(shape))
        if symbols:
            self._b.emit(ReadSizes(symbols), value)
        return self._read.setdefault((value, signed), np.array(symbols, object).reshape(shape))


def _is_readable(value: Value) -> bool:
    size = value.type.size
    static = dims.static(value.shape) is not None
    return dtypes.is_integer(value.dtype) and static and isinstance(size, int) and size <= _MOST_READ
