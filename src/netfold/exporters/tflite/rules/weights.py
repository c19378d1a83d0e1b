"""Quantized weights, which the file keeps as integers behind a DEQUANTIZE."""

from __future__ import annotations

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.builtin import Builtin
from netfold.exporters.tflite.kernels import ONERT
from netfold.exporters.tflite.scaled import dequantize, stored_weights
from netfold.ir import Value, dims
from netfold.ops.quant_params import QuantParams
from netfold.rewrite import Apply, Outcome, decline, rule

_dequantized = Apply(Builtin, label="DEQUANTIZE")


@rule(
    Apply((ops.Transpose, ops.Reshape, ops.Slice), (_dequantized.capture("weights").shared(),)).bind("op"), priority=4
)
def move_weights(
    b: BuiltinBuilder, root: Value, op: ops.Transpose | ops.Reshape | ops.Slice, weights: Value
) -> Outcome:
    stored = stored_weights(weights) if root.rank and 0 not in root.shape else None
    if (moved := stored and stored.moved(op)) is None:
        return decline("it is no fixed move of stored weights, or the scales would vary along two axes")
    return dequantize(b, b.constant(moved.integers), moved.params)


@rule(_dequantized)
def scale_channels_apart(b: BuiltinBuilder, root: Value) -> Outcome:
    """onert knows one scale for a tensor. Its MUL takes four axes, so those around the channels' are merged."""
    stored = stored_weights(root)
    if b.runtime is not ONERT or stored is None or stored.params.is_per_tensor:
        return decline("the kernel can do it")
    array, params = stored.integers, stored.params
    shape = array.shape if array.ndim <= 4 else (dims.product(array.shape[: params.axis]), len(params.scales), -1)
    steps = dequantize(b, b.constant(array.reshape(shape)), QuantParams.single(1, params.zeros.flat[0]))
    scales = b.constant(params.spread(array.shape)[0] if array.ndim <= 4 else params.scales.reshape(1, -1, 1))
    weights = b.builtin("MUL", [steps, scales], steps.shape)
    return weights if array.ndim <= 4 else b.builtin("RESHAPE", [weights, b.integers(root.shape)], root.shape)
