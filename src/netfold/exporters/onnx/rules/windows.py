"""Convolutions and pools. Padding becomes attributes where they are legal, and a pad of its own otherwise."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import reduce
from typing import Any

from netfold.exporters.onnx.rules.layers import absorbable, origin_of
from netfold.exporters.onnx.rules.operands import along
from netfold.exporters.onnx.rules.quantized import byte_operands, integer_bias
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Shape, Value, dims, dtypes
from netfold.ops import Conv, ConvTranspose, GraphBuilder, Pointwise, Pool
from netfold.ops.movement import Padding
from netfold.ops.windows import Windowed, extent

_FIRST_DILATED_AVERAGE = 19
_BATCH_AND_CHANNELS: Padding = ((0, 0), (0, 0))


def _none(padding: Padding) -> Padding:
    return ((0, 0),) * len(padding)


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
    totals = [
        dims.maximum((dims.ceil_divide(size, stride) - 1) * stride + count - size, 0)
        for size, stride, count in zip(x.shape[2:], op.strides, taps)
    ]
    upper = tuple((total // 2, total - total // 2) for total in totals)
    modes = {upper: "SAME_UPPER", tuple(pair[::-1] for pair in upper): "SAME_LOWER"}
    return {"auto_pad": modes[op.padding]} if op.padding in modes else None


@exports(Conv, ConvTranspose)
def convolution(w: Writer, op: Conv | ConvTranspose, result: Value, x: Value, weights: Value) -> str | list[str] | None:
    if dtypes.is_integer(x.dtype):
        return _integer_convolution(w, op, result, x, weights) if isinstance(op, Conv) else None
    if tensor := _convolve(w, result):
        return tensor
    bare = replace(op, padding=_none(op.padding))
    if isinstance(op, Conv):
        return w.expand(lambda b: b.emit(bare, b.pad(x, _BATCH_AND_CHANNELS + op.padding), weights))
    grown = tuple((dims.maximum(-before, 0), dims.maximum(-after, 0)) for before, after in op.padding)
    starts = (0, 0, *(dims.maximum(before, 0) for before, _ in op.padding))
    return w.expand(
        lambda b: b.slice(b.pad(b.emit(bare, x, weights), _BATCH_AND_CHANNELS + grown), starts, result.shape)
    )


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


def _under_taps(b: GraphBuilder, op: Windowed, padded: Value, window: Shape, positions: Shape) -> list[Value]:
    """For each tap in row-major order, the cells that it meets as the window slides."""
    offsets = (range(0, extent(taps, apart), apart) for taps, apart in zip(dims.static(window) or (), op.dilations))
    shape, steps = (*padded.shape[:2], *positions), (1, 1, *op.strides)
    return [b.slice(padded, (0, 0, *tap), shape, steps) for tap in itertools.product(*offsets)]


def _integer_convolution(w: Writer, op: Conv, result: Value, x: Value, weights: Value) -> str | list[str]:
    window = weights.shape[2:]
    if (padding := _padding(op, x, window)) and (narrow := byte_operands(w, x, weights)):
        return w.node("ConvInteger", *narrow, **_sliding(op, window), **padding, group=op.groups)
    return w.expand(lambda b: _conv_by_taps(b, op, result, x, weights))


def _conv_by_taps(b: GraphBuilder, op: Conv, result: Value, x: Value, weights: Value) -> Value:
    """ONNX convolves no wide integers, but it multiplies matrices of them."""
    taps = _under_taps(b, op, b.pad(x, _BATCH_AND_CHANNELS + op.padding), weights.shape[2:], result.shape[2:])
    depth, cells = dims.product(weights.shape[1:]), dims.product(result.shape[2:])
    columns = b.reshape(b.concat([b.unsqueeze(tap, [2]) for tap in taps], 2), (x.shape[0], op.groups, depth, cells))
    rows = b.reshape(weights, (op.groups, weights.shape[0] // op.groups, depth))
    return b.reshape(b.matmul(rows, columns), result.shape)


@exports(Pool)
def pool(w: Writer, op: Pool, result: Value, x: Value) -> str | list[str]:
    maximum, zero = op.kind == "max", _none(op.padding)
    has_type = (dtypes.is_float(x.dtype) and (maximum or x.dtype != dtypes.FLOAT64)) or x.dtype.itemsize == 1
    if not has_type or not (maximum or max(op.dilations) == 1 or w.opset >= _FIRST_DILATED_AVERAGE):
        return w.expand(lambda b: _pool_by_taps(b, op, result, x))
    padding = _padding(op, x, op.window)
    legal = padding is not None and all(pad < taps for pad, taps in zip(padding.get("pads", ()), op.window * 2))
    if padding is not None and legal and (maximum or op.counted in (zero, op.padding)):
        counts = 1 if not maximum and op.counted != zero else None
        op_type = "MaxPool" if maximum else "AveragePool"
        return w.compute(op_type, x.dtype, [w[x]], **_sliding(op, op.window), **padding, count_include_pad=counts)
    if maximum:
        border = dtypes.lowest(x.dtype)
        bare = replace(op, padding=zero, counted=zero)
        return w.expand(lambda b: b.emit(bare, b.pad(x, _BATCH_AND_CHANNELS + op.padding, value=border)))
    if op.counted != zero:
        rest = replace(op, padding=_uncounted(op), counted=zero)
        return w.expand(lambda b: b.emit(rest, b.pad(x, _BATCH_AND_CHANNELS + op.counted)))
    whole = replace(op, counted=op.padding)
    return w.expand(lambda b: b.div(b.emit(whole, x), b.emit(whole, b.full((1, 1, *x.shape[2:]), 1, x.dtype))))


def _uncounted(op: Pool) -> Padding:
    return tuple((whole[0] - part[0], whole[1] - part[1]) for whole, part in zip(op.padding, op.counted))


def _pool_by_taps(b: GraphBuilder, op: Pool, result: Value, x: Value) -> Value:
    def taps(source: Value, padding: Padding, value: float = 0) -> list[Value]:
        return _under_taps(
            b, op, b.pad(source, _BATCH_AND_CHANNELS + padding, value=value), op.window, result.shape[2:]
        )

    if op.kind == "max":
        return reduce(b.max, taps(x, op.padding, dtypes.lowest(x.dtype)))
    wide = b.cast(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x
    counted = (size + before + after for size, (before, after) in zip(x.shape[2:], op.counted))
    counts = reduce(b.add, taps(b.full((1, 1, *counted), 1, wide.dtype), _uncounted(op)))
    return b.cast(b.div(reduce(b.add, taps(wide, op.padding)), counts), x.dtype)
