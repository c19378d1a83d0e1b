"""Keeping a GPU busy where a reduction has only a few long rows."""

from __future__ import annotations

import math

from netfold import ops
from netfold.ir import Value, dims, dtypes
from netfold.lowering.operands import compute_type
from netfold.rewrite import Apply, Outcome, decline, rule

_LONGEST_WHOLE_ROW = 1 << 16
_ENOUGH_ROWS = 256
_FEWEST_PARTS = 16


@rule(Apply(ops.Reduce).bind("op"))
def split_long_rows(b: ops.GraphBuilder, op: ops.Reduce, root: Value) -> Outcome:
    """One program takes a row, so a few long ones are reduced in parts first."""
    (x,) = root.operands
    sizes = dims.static(x.shape[axis] for axis in op.axes)
    if sizes is None or math.prod(sizes) <= _LONGEST_WHOLE_ROW or dims.estimate(root.type.size) >= _ENOUGH_ROWS:
        return decline("the rows are short, many, or of a dynamic length")
    if op.kind == "mean" and not dtypes.is_float(x.dtype):
        return decline("an integer mean rounds")
    size, axis = max(zip(sizes, op.axes))
    most = min(size, math.isqrt(math.prod(sizes)))
    parts = next((count for count in range(most, _FEWEST_PARTS - 1, -1) if size % count == 0), None)
    if parts is None:
        return decline("the longest axis has no equal parts")
    wide = b.cast(x, compute_type(x.dtype))
    if parts < size:
        wide = b.reshape(wide, dims.with_size(x.shape, axis, parts, size // parts))
        inner = [each + (each >= axis) for each in op.axes]
    else:
        inner = [each for each in op.axes if each != axis]
    whole = b.reduce(op.kind, b.reduce(op.kind, wide, inner), [axis])
    return b.reshape(b.cast(whole, x.dtype), root.shape)
