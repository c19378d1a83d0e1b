"""Pools. The kernels leave their implicit padding out of a maximum and out of an average's divisor."""

from __future__ import annotations

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.builtin import ACTIVATION, Builtin, Option, fused
from netfold.exporters.tflite.rules.convolutions import (
    by_axis,
    channels_first,
    channels_last,
    implicit_padding,
    last_shape,
    on_one_row,
)
from netfold.exporters.tflite.scaled import FakeQuantize
from netfold.ir import Value, dims, dtypes
from netfold.ops.window_forms import (
    pool_by_slices,
    pool_with_explicit_padding,
)
from netfold.rewrite import Apply, Outcome, rule


@rule(Apply(ops.Pool).bind("op"))
def pool(b: BuiltinBuilder, root: Value, op: ops.Pool) -> Outcome:
    (x,), lowest = root.operands, dtypes.lowest(root.dtype)
    if root.rank == 3:
        return on_one_row(b, op, x)
    if op.dilations != (1, 1) or x.dtype != dtypes.FLOAT32:
        return pool_by_slices(b, op, x, root.shape, lowest)
    mode = implicit_padding(op, op.window, x.shape[2:], root.shape[2:])
    if mode and (op.kind == "max" or op.counted == op.no_padding):
        options: dict[str, Option] = {"padding": mode, "filterHeight": op.window[0], "filterWidth": op.window[1]}
        options |= by_axis("stride{}", op.strides)
        kind, shape = f"{op.kind.upper()}_POOL_2D", last_shape(root.shape)
        return channels_first(b, b.builtin(kind, [channels_last(b, x)], shape, None, **options))
    # Zeros need only the plain PAD, which every delegate has.
    sides = ((side, taps) for taps, pair in zip(op.window, op.padding) for side in pair)
    zero_loses = all(dims.provably_at_most(side, taps - 1) for side, taps in sides) and _is_rectified(x)
    return b.assume(pool_with_explicit_padding(b, op, x, 0 if zero_loses else lowest), root.shape)


def _is_rectified(x: Value) -> bool:
    while isinstance(x.op, ops.Transpose | ops.Reshape | FakeQuantize):
        if isinstance(x.op, FakeQuantize) and x.op.quantization.zero == -128:
            return True
        (x,) = x.operands
    return x.op == ops.Activation("relu") or (isinstance(x.op, Builtin) and x.op.option(ACTIVATION) == fused("RELU"))


RULES = (pool,)
