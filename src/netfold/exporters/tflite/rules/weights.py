"""Quantised weights, which the file keeps as integers behind a DEQUANTIZE."""

from __future__ import annotations

import numpy as np

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.builtin import Builtin, Quantization
from netfold.exporters.tflite.kernels import ONERT
from netfold.exporters.tflite.scaled import along, dequantize, stored_weights
from netfold.ir import Op, Value, dims, dtypes
from netfold.ir.interpreter import evaluate_op
from netfold.rewrite import Apply, Outcome, decline, rule

_dequantized = Apply(Builtin, label="DEQUANTIZE")


@rule(
    Apply((ops.Transpose, ops.Reshape, ops.Slice), (_dequantized.capture("weights").shared(),)).bind("op"), priority=4
)
def move_weights(b: BuiltinBuilder, root: Value, op: Op, weights: Value) -> Outcome:
    """The integers move, and each takes its channel's scale along."""
    if (stored := stored_weights(weights)) is None or op.symbols or not root.rank or 0 in root.shape:
        return decline("it is no fixed move of stored weights")
    array, grid = stored
    if len(grid.scales) > 1:
        places = along(range(len(grid.scales)), grid.axis, array.ndim).astype(np.int32)
        (channels,) = evaluate_op(op, [np.broadcast_to(places, array.shape)])
        for axis in range(root.rank):
            line = channels[tuple(slice(None) if each == axis else slice(1) for each in range(root.rank))]
            if (channels == line).all():
                break
        else:
            return decline("the scales would vary along two axes")
        scales = tuple(grid.scales[channel] for channel in line.flat)
        grid = Quantization(scales, grid.zero_points[:1] * len(scales), axis if len(scales) > 1 else 0)
    return dequantize(b, b.constant(evaluate_op(op, [array])[0]), grid)


@rule(_dequantized)
def scale_channels_apart(b: BuiltinBuilder, root: Value) -> Outcome:
    """onert knows one scale for a tensor. Its MUL takes four axes, so those around the channels' are merged."""
    stored = stored_weights(root)
    if b.runtime is not ONERT or stored is None or len(stored[1].scales) == 1:
        return decline("the kernel can do it")
    array, grid = stored
    shape = array.shape if array.ndim <= 4 else (dims.product(array.shape[: grid.axis]), len(grid.scales), -1)
    steps = dequantize(b, b.constant(array.reshape(shape)), Quantization((1.0,), grid.zero_points[:1]))
    scales = b.constant(along(grid.scales, grid.axis if array.ndim <= 4 else 1, steps.rank), dtypes.FLOAT32)
    weights = b.builtin("MUL", [steps, scales], steps.shape)
    return weights if array.ndim <= 4 else b.builtin("RESHAPE", [weights, b.integers(root.shape)], root.shape)
