"""Ops that look for places in an order."""

from __future__ import annotations

from netfold.importers.torch.converters.operands import common_type, typed
from netfold.importers.torch.table import Call, converts
from netfold.ir import Dim, Value, dtypes
from netfold.ops import Cumulative, GraphBuilder, ScatterElements
from netfold.ops.builder import Operand
from netfold.ops.data_dependent import data_dependent_size


@converts("aten.searchsorted")
def search_sorted(
    b: GraphBuilder,
    call: Call,
    bounds: Value,
    x: Operand,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """Counts the bounds that do not come after each element, so their order does not matter. NaN comes last."""
    dtype = common_type(bounds, x)
    wanted = b.unsqueeze(typed(b, x, dtype), [-1])
    row = b.cast(bounds if bounds.rank == 1 else b.unsqueeze(bounds, [-2]), dtype)
    after = b.pointwise("less" if right or side == "right" else "less_equal", wanted, row)
    return b.reduce("sum", b.cast(b.pointwise("not", after), call.dtype), [-1], keep_axes=False)


@converts("aten.bucketize")
def bucketize(b: GraphBuilder, call: Call, x: Operand, bounds: Value, *, out_int32: bool, right: bool) -> Value:
    return search_sorted(b, call, bounds, x, out_int32=out_int32, right=right)


@converts("aten.repeat_interleave.Tensor")
def repeated_places(b: GraphBuilder, call: Call, counts: Value, *, output_size: Dim | None) -> Value:
    """Each place, as often as `counts` says."""
    counts = b.cast(counts, dtypes.INT64)
    total = data_dependent_size(b, b.reduce("sum", counts, [0]), "repeated") if output_size is None else output_size
    starts = b.emit(Cumulative("sum", 0, exclusive=True), counts)
    return b.cast(owners_of(b, starts, total), call.dtype)


def owners_of(b: GraphBuilder, starts: Value, count: Dim) -> Value:
    """For each of `count` places, the last run that starts at or before it."""
    zeros, ones = b.full((count + 1,), 0, dtypes.INT64), b.full(starts.shape, 1, dtypes.INT64)
    begun = b.emit(Cumulative("sum", 0), b.emit(ScatterElements(0, "add"), zeros, starts, ones))
    return b.sub(b.slice_axis(begun, 0, 0, count), 1)
