"""Convolutions and pools. Padding becomes attributes where they are legal, and a pad of its own otherwise."""

from __future__ import annotations

import itertools
from typing import Any

from netfold.exporters.onnx.rules.layers import absorbable, origin_of
from netfold.exporters.onnx.rules.operands import along
from netfold.exporters.onnx.rules.quantized import byte_operands, integer_bias
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Shape, Value, dims, dtypes
from netfold.ops import Conv, ConvTranspose, GraphBuilder, Pointwise, Pool
from netfold.ops.operands import precise
from netfold.ops.window_forms import (
    conv_with_explicit_padding,
    padded,
    pool_by_slices,
    pool_with_explicit_padding,
)
from netfold.ops.windows import Windowed

_FIRST_DILATED_AVERAGE = 19


def _sliding(op: Windowed, window: Shape) -> dict[str, Any]:
    dilations = op.dilations if max(op.dilations) > 1 else None
    return {"kernel_shape": window, "strides": op.strides, "dilations": dilations}


def _padding(op: Windowed, x: Value, window: Shape) -> dict[str, Any] | None:
    """The attributes that say the op's padding, if any can."""
    fixed = dims.static(amount for side in zip(*op.padding) for amount in side)
    if fixed is not None:
        return {"pads": fixed}
    taps = dims.static(window) or ()
    if max(op.dilations) > 1 or any(count < stride for count, stride in zip(taps, op.strides)):
        return None  # runtimes get SAME wrong for these
    side = op.same_side(x.shape[2:], taps)
    return {"auto_pad": f"SAME_{side.upper()}"} if side else None


@exports(Conv, ConvTranspose)
def convolution(w: Writer, op: Conv | ConvTranspose, result: Value, x: Value, weights: Value) -> str | list[str] | None:
    if dtypes.is_integer(x.dtype):
        return _integer_convolution(w, op, result, x, weights) if isinstance(op, Conv) else None
    return _convolve(w, result) or w.expand(lambda b: conv_with_explicit_padding(b, op, x, weights))


@exports(Pointwise, first=True)
def convolution_with_bias(w: Writer, op: Pointwise, result: Value, *operands: Value) -> str | None:
    for product, addend in absorbable(w, "add", result):
        floating = isinstance(product.op, Conv | ConvTranspose) and dtypes.is_float(product.dtype)
        if floating and (bias := integer_bias(w, product, addend) or along(w, addend, [1])):
            return _convolve(w, product, bias)
    return None


def _convolve(w: Writer, result: Value, *bias: str) -> str | None:
    op, (x, weights) = result.op, result.operands
    assert isinstance(op, Conv | ConvTranspose)
    window = weights.shape[2:]
    padding = _padding(op, x, window) if isinstance(op, Conv) else _transposed_padding(op)
    if padding is None:
        return None
    attributes = {**_sliding(op, window), **padding, "group": op.groups, "origin": origin_of(result)}
    return w.compute(type(op).__name__, x.dtype, (w[x], w[weights], *bias), **attributes)


def _transposed_padding(op: ConvTranspose) -> dict[str, Any] | None:
    before, after = (dims.static(side) for side in zip(*op.padding))
    if before is None or after is None or min(before) < 0:
        return None
    extra = [max(-amount, 0) for amount in after]
    if any(more >= stride for more, stride in zip(extra, op.strides)):
        return None
    return {"pads": (*before, *(max(amount, 0) for amount in after)), "output_padding": extra if any(extra) else None}


def _integer_convolution(w: Writer, op: Conv, result: Value, x: Value, weights: Value) -> str | list[str]:
    window = weights.shape[2:]
    if (padding := _padding(op, x, window)) and (narrow := byte_operands(w, x, weights)):
        return w.node("ConvInteger", *narrow, **_sliding(op, window), **padding, group=op.groups)
    return w.expand(lambda b: _conv_by_taps(b, op, result, x, weights))


def _conv_by_taps(b: GraphBuilder, op: Conv, result: Value, x: Value, weights: Value) -> Value:
    """ONNX convolves no wide integers, but it multiplies matrices of them."""
    cells, shape = padded(b, x, op.padding), (*x.shape[:2], *result.shape[2:])
    window = dims.static(weights.shape[2:]) or ()
    offsets = itertools.product(*(range(0, taps * apart, apart) for taps, apart in zip(window, op.dilations)))
    taps = [b.slice(cells, (0, 0, *offset), shape, (1, 1, *op.strides)) for offset in offsets]
    depth, count = dims.product(weights.shape[1:]), dims.product(result.shape[2:])
    columns = b.reshape(b.concat([b.unsqueeze(tap, [2]) for tap in taps], 2), (x.shape[0], op.groups, depth, count))
    rows = b.reshape(weights, (op.groups, weights.shape[0] // op.groups, depth))
    return b.reshape(b.matmul(rows, columns), result.shape)


@exports(Pool)
def pool(w: Writer, op: Pool, result: Value, x: Value) -> str | list[str]:
    maximum, zero, lowest = op.kind == "max", op.no_padding, dtypes.lowest(x.dtype)
    has_type = (dtypes.is_float(x.dtype) and (maximum or x.dtype != dtypes.FLOAT64)) or x.dtype.itemsize == 1
    if not has_type or not (maximum or max(op.dilations) == 1 or w.opset >= _FIRST_DILATED_AVERAGE):
        return w.expand(lambda b: b.cast(pool_by_slices(b, op, precise(b, x), result.shape, lowest), x.dtype))
    padding = _padding(op, x, op.window)
    legal = padding is not None and all(pad < taps for pad, taps in zip(padding.get("pads", ()), op.window * 2))
    if padding is not None and legal and (maximum or op.counted in (zero, op.padding)):
        counts = 1 if not maximum and op.counted != zero else None
        op_type = "MaxPool" if maximum else "AveragePool"
        return w.compute(op_type, x.dtype, [w[x]], **_sliding(op, op.window), **padding, count_include_pad=counts)
    return w.expand(lambda b: pool_with_explicit_padding(b, op, x, lowest))
