"""Activations, as layers of their own or inside the layer before them."""

from __future__ import annotations

import math

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, require_float32, weight
from netfold.exporters.ncnn.layer import Layer, Parameter
from netfold.exporters.ncnn.patterns import lowered
from netfold.exporters.ncnn.rules.convolutions import KINDS
from netfold.exporters.ncnn.rules.pointwise import by_channel
from netfold.ir import Op, Value
from netfold.ops.constants import scalar_constant
from netfold.passes.patterns import Activation, Constructor, Elementwise, x, y
from netfold.rewrite import Outcome, decline, rule

# The layer, and its parameters after the activation's own. BNLL is a softplus that does not overflow.
LAYERS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("ReLU", ()),
    "leaky_relu": ("ReLU", ()),
    "clip": ("Clip", ()),
    "elu": ("ELU", ()),
    "gelu": ("GELU", ()),
    "gelu_tanh": ("GELU", (1,)),
    "silu": ("Swish", ()),
    "hard_sigmoid": ("HardSigmoid", ()),
    "hard_swish": ("HardSwish", (1 / 6, 0.5)),
    "softplus": ("BNLL", ()),
    "mish": ("Mish", ()),
}
FUSED = {"relu": 1, "leaky_relu": 2, "clip": 3, "sigmoid": 4, "mish": 5, "hard_swish": 6}


def _numbers(op: Op) -> tuple[float, ...] | None:
    """The layer's parameters, unless it cannot take them."""
    if not isinstance(op, ops.Activation):
        return ()
    own = tuple(map(float, op.parameters))
    if op.function not in LAYERS or not all(map(math.isfinite, own)):
        return None
    if (op.function == "hard_sigmoid" and own[0] <= 0) or (op.function == "clip" and own[0] > own[1]):
        return None
    return own + LAYERS[op.function][1]


@rule(Activation(x).bind("op"))
def activation(b: LayerBuilder, op: ops.Activation, x: Value) -> Outcome:
    require_float32(x)
    numbers = _numbers(op)
    if numbers is not None:
        return b.map(LAYERS[op.function][0], x, dict(enumerate(numbers)))
    if op.function != "clip":
        return decline("the layer cannot take its parameters")
    low, high = op.parameters
    x = x if low == -math.inf else b.max(x, low)
    return x if high == math.inf else b.min(x, high)


@rule(Elementwise(lowered(*KINDS, "InnerProduct")).bind("op"), priority=1)
def fuse_activation(b: LayerBuilder, root: Value, op: Op, layer: Layer, blob: Value) -> Outcome:
    numbers = _numbers(op)
    if op.label not in FUSED or numbers is None or layer.parameter(9):
        return decline("the layer cannot hold this activation")
    changes: dict[int, Parameter] = {9: FUSED[op.label], 10: numbers} if numbers else {9: FUSED[op.label]}
    return b.reshape(b.emit(layer.with_parameters(changes), *blob.operands), root.shape)


@rule(Constructor(ops.PRelu)(x, y))
def prelu(b: LayerBuilder, root: Value, x: Value, y: Value) -> Outcome:
    require_float32(x)
    if (slope := scalar_constant(y)) is not None and math.isfinite(slope):
        return b.emit(ops.Activation("leaky_relu", (slope,)), x)
    blob = b.blob(x)
    slopes = by_channel(y, blob.shape)
    if slopes is None:
        return b.add(b.max(x, 0), b.mul(b.min(x, 0), y))
    return b.reshape(b.layer("PReLU", [blob], blob.shape, {0: len(slopes)}, [weight(slopes)]), root.shape)


RULES = (activation, fuse_activation, prelu)
