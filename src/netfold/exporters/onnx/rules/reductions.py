"""Reductions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from netfold.exporters.onnx.rules.layers import origin_of
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Value, dims, dtypes
from netfold.ops import Dequantize, GraphBuilder, Reduce, Reshape

_FIRST_AXES_INPUT = 18
_UINT64 = np.dtype(np.uint64)


def order_preserving(b: GraphBuilder, x: Value) -> Value:
    """uint64 as int64 in the same order, for the ops that ONNX Runtime lacks in uint64."""
    return b.cast(b.add(x, 1 << 63), dtypes.INT64) if x.dtype == _UINT64 else x


def _spelling(op: Reduce, x: Value) -> Callable[[GraphBuilder], Value] | None:
    count = dims.product(x.shape[axis] for axis in op.axes)
    if op.kind == "mean" and dtypes.is_integer(x.dtype):
        wide = np.dtype(x.dtype.kind + "8")
        return lambda b: b.cast(b.div(b.cast(b.reduce("sum", x, op.axes), wide), dims.maximum(count, 1)), x.dtype)
    if op.kind in ("max", "min") and x.dtype == _UINT64:
        return lambda b: b.add(b.cast(b.emit(op, order_preserving(b, x)), x.dtype), 1 << 63)
    if op.kind in ("max", "min") and x.dtype == dtypes.BOOL:
        if op.kind == "max":
            return lambda b: b.cast(b.reduce("sum", b.cast(x, dtypes.INT64), op.axes), x.dtype)
        return lambda b: b.pointwise("not", b.reduce("max", b.pointwise("not", x), op.axes))
    return None


def _is_quantized_pool(op: Reduce, x: Value) -> bool:
    """ONNX Runtime averages integers in GlobalAveragePool, but not in ReduceMean."""
    spatial = x.rank > 2 and op == Reduce("mean", tuple(range(2, x.rank)))
    return spatial and isinstance(x.op, Dequantize) and x.dtype == dtypes.FLOAT32


@exports(Reduce)
def reduce(w: Writer, op: Reduce, result: Value, x: Value) -> str | list[str]:
    if _is_quantized_pool(op, x):
        return w.node("GlobalAveragePool", w[x])
    spell = _spelling(op, x)
    return w.expand(spell) if spell else _reduce(w, op, result, keep_axes=True)


@exports(Reshape, first=True)
def reduce_and_squeeze(w: Writer, op: Reshape, result: Value, kept: Value) -> str | None:
    inner = kept.op
    if not isinstance(inner, Reduce) or not w.is_private(kept) or _spelling(inner, kept.operands[0]):
        return None
    if _is_quantized_pool(inner, kept.operands[0]):
        return None
    squeezed = tuple(size for axis, size in enumerate(kept.shape) if axis not in inner.axes)
    return _reduce(w, inner, kept, keep_axes=False) if squeezed == op.shape else None


def _reduce(w: Writer, op: Reduce, result: Value, keep_axes: bool) -> str:
    (x,) = result.operands
    as_input = op.kind == "sum" or w.opset >= _FIRST_AXES_INPUT
    axes, listed = (w.sizes.vector(op.axes), None) if as_input else ("", op.axes)
    op_type = "Reduce" + op.kind.title()
    return w.compute(op_type, x.dtype, [w[x]], axes, axes=listed, keepdims=int(keep_axes), origin=origin_of(result))
