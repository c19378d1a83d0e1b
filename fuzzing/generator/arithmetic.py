"""Steps that compute each element on its own, or along some axes."""

from __future__ import annotations

import numpy as np

from fuzzing.generator.drawing import INTEGERS, Drawing, Step, needs
from netfold import ops
from netfold.ir import Value, dtypes

_ACTIVATIONS = (
    *map(ops.Activation, ("relu", "relu", "relu", "gelu", "gelu_tanh", "silu", "hard_swish", "softplus", "mish")),
    *(ops.Activation("clip", limits) for limits in ((0.0, 6.0), (-1.0, 1.0), (-0.5, 1.5), (0.25, np.inf))),
    *(ops.Activation("leaky_relu", (slope,)) for slope in (0.1, 1.5, -0.5)),
    *(ops.Activation("elu", (scale,)) for scale in (1.0, 1.2)),
    ops.Activation("hard_sigmoid", (0.2, 0.5)),
    *map(ops.Pointwise, ("sigmoid", "sigmoid", "tanh")),
)
_TOTAL = ("neg", "neg", "abs", "exp", "expm1", "erf", "sin", "cos", "atan", "asinh", "sinh", "cosh")
_STEPPED = ("floor", "ceil", "trunc", "round", "sign")


def activation(d: Drawing, x: Value) -> Value:
    if dtypes.is_integer(x.dtype):
        return d.b.emit(d.pick(ops.Activation("relu"), ops.Activation("clip", (-3, 20))), x)
    needs(dtypes.is_float(x.dtype))
    if d.chance(0.1):
        return d.b.elementwise(ops.PRelu(), x, d.partner(x))
    return d.b.emit(d.pick(*_ACTIVATIONS), x)


def _positive(d: Drawing, x: Value) -> Value:
    return d.b.add(d.b.pointwise("abs", x), d.pick(0.5, 1))


def unary(d: Drawing, x: Value) -> Value:
    if not dtypes.is_float(x.dtype):
        signed = ("neg", "abs", "sign") if x.dtype.kind == "i" else ()
        return d.b.pointwise(d.pick("not", *signed), x)
    if d.chance(0.2):
        return d.b.pointwise(d.pick("sqrt", "log", "log1p"), _positive(d, x))
    if d.chance(0.2):
        exponent = d.pick(2, 2, 3, 1, 0.5, -0.5, -1, 1.7)
        return d.b.pointwise("pow", x if exponent in (1, 2, 3) else _positive(d, x), exponent)
    return d.b.pointwise(d.pick(*_TOTAL, *_STEPPED), x)


def binary(d: Drawing, x: Value) -> Value:
    functions = ["and", "or", "xor"] if x.dtype == dtypes.BOOL else ["add", "add", "sub", "mul", "mul", "max", "min"]
    if dtypes.is_integer(x.dtype) and d.chance(0.15):
        functions = ["and", "or", "xor"]
    operands = [x, d.partner(x)]
    d.random.shuffle(operands)
    return d.b.pointwise(d.pick(*functions), *operands)


def divide(d: Drawing, x: Value) -> Value:
    """Never by zero, which other runtimes need not survive."""
    needs(x.dtype != dtypes.BOOL)
    function = "div" if d.portable else d.pick("div", "div", "mod", "rem")
    if d.chance(0.4):
        return d.b.pointwise(function, x, d.pick(2, 3, 6, 8, *([] if x.dtype.kind == "u" else [-3])))
    top, bottom = d.random.sample([x, d.partner(x)], 2)
    return d.b.pointwise(function, top, _positive(d, bottom) if dtypes.is_float(x.dtype) else d.b.max(bottom, 1))


def _condition(d: Drawing, x: Value) -> Value:
    if x.dtype == dtypes.BOOL:
        return x
    functions = ("less", "less_equal") if dtypes.is_float(x.dtype) else ("less", "less_equal", "equal")
    return d.b.pointwise(d.pick(*functions), *d.random.sample([x, d.partner(x)], 2))


def compare(d: Drawing, x: Value) -> Value:
    return d.b.cast(_condition(d, x), x.dtype) if d.portable else _condition(d, x)


def select(d: Drawing, x: Value) -> Value:
    masks = [other for other in d.values if other.dtype == dtypes.BOOL and other.shape == x.shape]
    condition = d.pick(*masks) if masks else _condition(d, x)
    return d.b.select(condition, *d.random.sample([x, d.partner(x)], 2))


def cast(d: Drawing, x: Value) -> Value:
    """A float is first brought into the integer's range, outside which ONNX and TFLite define nothing."""
    needs(not d.portable)
    dtype = np.dtype(d.pick(*INTEGERS, "bool", "float16", "float64", *["float32"] * 8))
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        x = d.b.emit(ops.Activation("clip", (0.0 if dtype.kind == "u" else -100.5, 100.5)), d.b.mul(x, 4))
    return d.b.cast(x, dtype)


def reduce(d: Drawing, x: Value) -> Value:
    axes, keeps = d.axes(x), d.chance(0.6)
    if x.dtype == dtypes.BOOL or d.chance(0.35):
        return d.b.reduce(d.pick("max", "min"), x, axes, keeps)
    if dtypes.is_float(x.dtype) and len(axes) == 1 and d.most(x.shape[axes[0]]) < 5 and d.chance(0.3):
        return d.b.reduce("prod", x, axes, keeps)
    return d.b.reduce(d.pick("sum", "mean"), x, axes, keeps)


def norm(d: Drawing, x: Value) -> Value:
    """Whole, or spelt out as frameworks export it."""
    needs(dtypes.is_float(x.dtype))
    b, axes = d.b, d.axes(x)
    if d.chance(0.75):
        whole = (ops.Softmax(axes), ops.LogSoftmax(axes), ops.LayerNorm(axes, 1e-5), ops.RmsNorm(axes, 1e-3))
        return b.emit(d.pick(*whole), x)
    if d.chance(0.4):
        inner = b.pointwise("exp", b.sub(x, b.reduce("max", x, axes)))
        result = b.div(inner, b.reduce("sum", inner, axes))
    else:
        inner = b.sub(x, b.reduce("mean", x, d.pick(axes, axes, d.axes(x))))
        result = b.div(inner, b.pointwise("sqrt", b.add(b.reduce("mean", b.mul(inner, inner), axes), 1e-3)))
    d.values.append(inner)
    return result


def scan(d: Drawing, x: Value) -> Value:
    needs(x.dtype != dtypes.BOOL)
    return d.b.emit(ops.Cumulative("sum", d.axis(x), d.chance(0.3), d.chance(0.3)), x)


def order(d: Drawing, x: Value) -> Value:
    axis = d.axis(x)
    needs(not d.portable and x.dtype != dtypes.BOOL and d.least(x.shape[axis]))
    if d.chance(0.6):
        return d.b.emit(ops.ArgReduce(d.pick("max", "min"), axis, d.chance(0.3)), x)
    best, places = d.b.emit_all(ops.TopK(axis, d.random.randint(1, d.least(x.shape[axis])), d.chance(0.6)), x)
    d.values.append(places)
    return best


def position(d: Drawing, x: Value) -> Value:
    """Adds each element's place along an axis, or that axis's size."""
    needs(x.dtype != dtypes.BOOL)
    axis = d.axis(x)
    size = x.shape[axis]
    places = d.b.reshape(d.b.iota(size), (size, *[1] * (x.rank - axis - 1)))
    return d.b.add(x, d.b.cast(d.pick(places, d.b.sizes(size)), x.dtype))


STEPS: dict[Step, float] = {
    activation: 9,
    unary: 5,
    binary: 18,
    divide: 3,
    compare: 2,
    select: 2,
    cast: 8,
    reduce: 5,
    norm: 5,
    scan: 1,
    order: 2,
    position: 1,
}
