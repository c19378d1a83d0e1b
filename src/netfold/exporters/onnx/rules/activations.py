"""Activations and softmax, as ONNX's own ops. What a rule leaves is expanded."""

from __future__ import annotations

from netfold.exporters.onnx.rules.operands import lean
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Value, dtypes
from netfold.ops import Activation, LogSoftmax, PRelu, Softmax

# The op, the opset that brought it, and the attributes that take the parameters.
_ACTIVATIONS: dict[str, tuple[str, int, tuple[str, ...]]] = {
    "relu": ("Relu", 1, ()),
    "leaky_relu": ("LeakyRelu", 1, ("alpha",)),
    "elu": ("Elu", 1, ("alpha",)),
    "gelu": ("Gelu", 20, ()),
    "gelu_tanh": ("Gelu", 20, ()),
    "hard_sigmoid": ("HardSigmoid", 1, ("alpha", "beta")),
    "hard_swish": ("HardSwish", 14, ()),
    "softplus": ("Softplus", 1, ()),
    "mish": ("Mish", 18, ()),
}


def is_single_or_half(value: Value) -> bool:
    """Attributes are float32, and ONNX Runtime has few layers in float64."""
    return dtypes.is_float(value.dtype) and value.dtype != dtypes.FLOAT64


@exports(Activation)
def activation(w: Writer, op: Activation, result: Value, x: Value) -> str | list[str] | None:
    if op.function == "clip" and dtypes.is_float(x.dtype):
        return w.compute("Clip", x.dtype, (w[x], *(w.constant(limit, x.dtype) for limit in op.parameters)))
    if op.function == "hard_swish" and w.opset < _ACTIVATIONS["hard_swish"][1]:
        return w.expand(lambda b: b.mul(x, b.emit(Activation("hard_sigmoid", (1 / 6, 0.5)), x)))
    if op.function not in _ACTIVATIONS or not is_single_or_half(x):
        return None
    op_type, opset, names = _ACTIVATIONS[op.function]
    if w.opset < opset:
        return None
    approximate = "tanh" if op.function == "gelu_tanh" else None
    return w.compute(op_type, x.dtype, [w[x]], approximate=approximate, **dict(zip(names, map(float, op.parameters))))


@exports(PRelu)
def prelu(w: Writer, op: PRelu, result: Value, x: Value, slope: Value) -> str | None:
    return w.compute("PRelu", x.dtype, (w[x], lean(w, slope))) if is_single_or_half(x) else None


@exports(Softmax, LogSoftmax)
def softmax(w: Writer, op: Softmax | LogSoftmax, result: Value, x: Value) -> str | None:
    op_type = "Softmax" if isinstance(op, Softmax) else "LogSoftmax"
    axes = [axis for axis in op.axes if x.shape[axis] != 1] or op.axes[:1]
    return w.compute(op_type, x.dtype, [w[x]], axis=axes[0]) if len(axes) == 1 else None
