"""Biases and activations, inside the builtin op before them."""

from __future__ import annotations

import numpy as np

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.builtin import ACTIVATION, Builtin, fused
from netfold.ir import Op, Value, dtypes
from netfold.ops.constants import compact_constant
from netfold.passes.patterns import Activation, Add, is_constant
from netfold.rewrite import Apply, Outcome, Where, decline, rule

CLAMPS = {
    ops.Activation("relu"): "RELU",
    ops.Activation("clip", (0.0, 6.0)): "RELU6",
    ops.Activation("clip", (-1.0, 1.0)): "RELU_N1_TO_1",
}
# Their last operand is a bias.
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
CLAMPING = (*WEIGHTED, "ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D")

_layer = Apply(Builtin).bind("op").capture("layer")


@rule(Add(_layer, Where(is_constant).capture("shift")), priority=2)
def fuse_bias(b: BuiltinBuilder, op: Builtin, layer: Value, shift: Value) -> Outcome:
    if op.kind not in WEIGHTED or op.option(ACTIVATION):
        return decline("the op takes no bias there")
    *operands, bias = layer.operands
    old, new = compact_constant(bias), compact_constant(shift)
    if old is None or new is None or new.size != new.shape[-1]:
        return decline("it is not one number for each channel")
    return b.emit(op, *operands, b.constant(np.add(old, new.ravel())))


@rule(Activation(_layer).bind("activation"), priority=2)
def fuse_activation(b: BuiltinBuilder, op: Builtin, layer: Value, activation: ops.Activation) -> Outcome:
    if op.kind not in CLAMPING or op.option(ACTIVATION) or activation not in CLAMPS or layer.dtype != dtypes.FLOAT32:
        return decline("the op cannot hold this activation")
    return b.emit(op.with_options(**{ACTIVATION: fused(CLAMPS[activation])}), *layer.operands)


_cropped = Apply(ops.Pad, (Apply(Builtin, label="TRANSPOSE_CONV").capture("layer"),)).bind("crop")


@rule((Add(_cropped, Where(is_constant).capture("shift")) | Activation(_cropped)).bind("op"), priority=2)
def crop_last(b: BuiltinBuilder, op: Op, crop: ops.Pad, layer: Value, shift: Value | None) -> Outcome:
    """So that a transposed convolution meets its bias and its activation."""
    if crop.borders != ((0, 0),) * layer.rank or crop.amounts[-1] != (0, 0):
        return decline("it is no crop of the image")
    if shift is None:
        return b.emit(crop, b.emit(op, layer))
    if (row := compact_constant(shift)) is None or row.size != row.shape[-1]:
        return decline("it is not one number for each channel")
    return b.emit(crop, b.add(layer, b.constant(row)))


RULES = (fuse_bias, fuse_activation, crop_last)
