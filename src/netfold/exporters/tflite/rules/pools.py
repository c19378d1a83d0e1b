"""Pools. The kernels leave their implicit padding out of a maximum and out of an average's divisor."""

from __future__ import annotations

import functools
from dataclasses import replace

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.builtin import ACTIVATION, VALID, Builtin, Member, Option, fused
from netfold.exporters.tflite.rules.convolutions import (
    by_axis,
    channels_first,
    channels_last,
    implicit_padding,
    last_shape,
    on_one_row,
    padded,
    with_height,
)
from netfold.exporters.tflite.scaled import FakeQuantize
from netfold.ir import Shape, Value, dims, dtypes
from netfold.rewrite import Apply, Outcome, rule


@rule(Apply(ops.Pool).bind("op"))
def pool(b: BuiltinBuilder, root: Value, op: ops.Pool) -> Outcome:
    (x,) = root.operands
    if root.rank == 3:
        taller = replace(op, window=(1, *op.window), counted=((0, 0), *op.counted))
        return on_one_row(b, with_height(taller), x)
    lowered = (_maximum if op.kind == "max" else _average)(b, op, x, last_shape(root.shape))
    return channels_first(b, lowered)


def _has_kernel(op: ops.Pool, x: Value) -> bool:
    return op.dilations == (1, 1) and x.dtype == dtypes.FLOAT32


def _maximum(b: BuiltinBuilder, op: ops.Pool, x: Value, shape: Shape) -> Value:
    if _has_kernel(op, x) and (mode := implicit_padding(op, op.window, x.shape[2:], shape[1:-1])):
        return _slide(b, op, channels_last(b, x), shape, mode)
    # Zeros need only the plain PAD, which every delegate has.
    meets_input = all(
        dims.provably_at_most(side, taps - 1) for taps, pair in zip(op.window, op.padding) for side in pair
    )
    zero_loses = _has_kernel(op, x) and meets_input and _is_rectified(x)
    return _slide(b, op, padded(b, channels_last(b, x), op.padding, 0 if zero_loses else dtypes.lowest(x.dtype)), shape)


def _is_rectified(x: Value) -> bool:
    while isinstance(x.op, ops.Transpose | ops.Reshape | FakeQuantize):
        if isinstance(x.op, FakeQuantize) and x.op.quantization.zero == -128:
            return True
        (x,) = x.operands
    return x.op == ops.Activation("relu") or (isinstance(x.op, Builtin) and x.op.option(ACTIVATION) == fused("RELU"))


def _average(b: BuiltinBuilder, op: ops.Pool, x: Value, shape: Shape) -> Value:
    rest = tuple((whole[0] - part[0], whole[1] - part[1]) for whole, part in zip(op.padding, op.counted))
    x = padded(b, channels_last(b, x), op.counted)
    mode = implicit_padding(replace(op, padding=rest), op.window, x.shape[1:-1], shape[1:-1])
    if mode == VALID or (mode and _has_kernel(op, x)):
        return _slide(b, op, x, shape, mode)
    ones = padded(b, b.full((1, *x.shape[1:-1], 1), 1, x.dtype), rest)
    return b.div(_slide(b, op, padded(b, x, rest), shape), _by_slices(b, op, ones, shape))


def _slide(b: BuiltinBuilder, op: ops.Pool, x: Value, shape: Shape, mode: Member = VALID) -> Value:
    if not _has_kernel(op, x):
        return _by_slices(b, op, x, shape)
    options: dict[str, Option] = {"padding": mode, "filterHeight": op.window[0], "filterWidth": op.window[1]}
    return b.builtin(f"{op.kind.upper()}_POOL_2D", [x], shape, None, **options, **by_axis("stride{}", op.strides))


def _by_slices(b: BuiltinBuilder, op: ops.Pool, x: Value, shape: Shape) -> Value:
    """A pool without padding, one axis after another."""
    for axis, (taps, stride, dilation) in enumerate(zip(op.window, op.strides, op.dilations), 1):
        cells = [b.slice_axis(x, axis, tap * dilation, shape[axis], stride) for tap in range(taps)]
        x = functools.reduce(b.max if op.kind == "max" else b.add, cells)
    return x if op.kind == "max" else b.div(x, dims.product(op.window))


RULES = (pool,)
