"""Table lookups: recognising them, and computing on the table instead of on what is read from it."""

from __future__ import annotations

import numpy as np

from netfold import ops
from netfold.ir import Op, Value, dtypes
from netfold.ops import GraphBuilder
from netfold.ops.constants import compact_constant, constant_array, unbroadcast
from netfold.passes.numbers import array_of
from netfold.passes.patterns import Cast, Elementwise, Equal, Gather, MatMul, constant, own_constant
from netfold.rewrite import Outcome, Where, decline, rule, variable

_LARGEST_COMPUTED_TABLE = 2**20  # bytes


def _counts_along_last_axis(value: Value) -> bool:
    """Whether every row is 0, 1, 2 and so on. A long count is not a constant, but an Iota."""
    row, count = unbroadcast(value), value.shape[-1]
    if not isinstance(count, int) or row.shape != (1,) * (row.rank - 1) + (count,):
        return False
    if (array := compact_constant(row)) is not None:
        return np.array_equal(array.ravel(), np.arange(count))
    while isinstance(row.op, ops.Reshape | ops.Cast):
        if not dtypes.is_integer(row.dtype) or count - 1 > dtypes.highest(row.dtype):
            return False
        (row,) = row.operands
    return isinstance(row.op, ops.Iota)


_ids = variable("ids")


@rule(MatMul(Cast(Equal(_ids, Where(_counts_along_last_axis))).shared(), own_constant("matrix")))
def one_hot_product_as_gather(b: GraphBuilder, root: Value, ids: Value, matrix: Value) -> Outcome:
    """An id outside the range selects no row, so it is sent to an added row of zeros."""
    ids, rows = unbroadcast(ids), constant_array(matrix)
    if not dtypes.is_integer(ids.dtype) or ids.shape[-1] != 1:
        return decline("there is not one integer id for each row")
    if rows is None or rows.ndim != 2 or not np.isfinite(array_of(matrix)).all():
        return decline("the rows are not one finite matrix, and zero times infinity is NaN")
    table = np.zeros((len(rows) + 1, rows.shape[1]), rows.dtype)
    table[:-1] += rows  # a sum that includes 0.0 is never -0.0
    wide = b.cast(b.reshape(ids, ids.shape[:-1]), dtypes.INT64)
    places = b.select(b.less(wide, 0), len(rows), b.min(wide, len(rows)))
    return b.broadcast(b.gather(b.constant(table), places, 0), root.shape)


_looked_up = Gather(own_constant("table"), _ids, axis=0).capture("rows")
_other = constant("other")


@rule((Elementwise(_looked_up) | Elementwise(_looked_up, _other) | Elementwise(_other, _looked_up)).bind("op"))
def compute_on_table(
    b: GraphBuilder, root: Value, op: Op, rows: Value, table: Value, ids: Value, other: Value | None
) -> Outcome:
    """A bias or an activation that treats all rows alike is applied once, at compile time."""
    if array_of(table).nbytes > _LARGEST_COMPUTED_TABLE or root.dtype != table.dtype:
        return decline("the table is too large to copy, or would change its type")
    operands = {rows: table}
    if other is not None:
        compact = unbroadcast(other)
        if any(size != 1 for size in compact.shape[: ids.rank]):
            return decline("the constant varies with the position of the id")
        operands[other] = b.reshape(compact, (1, *compact.shape[ids.rank :]))
    return b.gather(b.elementwise(op, *(operands[operand] for operand in root.operands)), ids, 0)


RECOGNITION_RULES = (one_hot_product_as_gather,)
TABLE_RULES = (compute_on_table,)
