"""Cases for maths, logic, casts and activations."""

import numpy as np
from onnx import TensorProto

from tests.cases.building import Stored, build, element_code, f32, i64, integers, op, rand, single

X = rand(1, 2, 3, 19) * 3
EDGES = f32([0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 100, -100, np.inf, -np.inf, np.nan])
BROADCASTS = {
    "same": ((2, 3, 17), (2, 3, 17)),
    "scalar": ((), (3, 5)),
    "row": ((2, 3, 5), (5,)),
    "both": ((2, 1, 5), (4, 1, 3, 1)),
    "empty": ((3, 1), (0,)),
}


def cases():
    for family in (_unary, _activations, _binary, _old_broadcasts, _many_operands, _clips, _casts):
        yield from family()


def _unary():
    anywhere = "Abs Neg Sign Ceil Floor Round Exp Erf Sigmoid Sin Cos Tan Atan Sinh Cosh Tanh Asinh Reciprocal Identity"
    for kind in anywhere.split():
        yield kind, single(kind, X)
    for kind, x in {"Log": abs(X), "Sqrt": abs(X), "Acosh": abs(X) + 1}.items():
        yield kind, single(kind, x)
    for kind in ("Asin", "Acos", "Atanh"):
        yield kind, single(kind, np.sin(X) * f32(0.99))
    for kind in ("Abs", "Ceil", "Floor", "Round", "Sqrt", "Tanh", "IsNaN"):
        yield f"{kind}-edges", single(kind, EDGES)
    for kind in ("Abs", "Neg", "Sign", "BitwiseNot", "Relu"):
        yield f"{kind}-int", single(kind, integers(2, -9, 9, 3, 7))
    for positive, negative in np.ndindex(2, 2):
        yield f"IsInf-{positive}{negative}", single("IsInf", EDGES, detect_positive=positive, detect_negative=negative)
    yield "Not", single("Not", X > 0)
    yield "Exp-empty", single("Exp", rand(3, 2, 0, 3))
    yield "Exp-scalar", single("Exp", f32(0.5))
    yield "Expm1", single("Expm1", X, opset=29, expected=np.expm1(X))
    yield "Log1p", single("Log1p", abs(X), opset=29, expected=np.log1p(abs(X)))
    yield "Sqrt-opset1", single("Sqrt", abs(X), opset=1, consumed_inputs=[0], expected=np.sqrt(abs(X)))


def _activations():
    plain = "Relu LeakyRelu Elu Selu Celu Gelu HardSigmoid HardSwish Softplus Softsign Mish ThresholdedRelu Shrink"
    for kind in plain.split():
        yield kind, single(kind, X)
    for kind in ("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu"):
        yield f"{kind}-alpha", single(kind, X, alpha=0.375)
    yield "Gelu-tanh", single("Gelu", X, approximate="tanh")
    yield "Shrink-bias", single("Shrink", X, bias=1.5, lambd=2.0)
    yield "Softplus-large", single("Softplus", f32([200, -200]), expected=f32([200, 0]))
    other = rand(4, *X.shape)
    for alpha in (1.0, 1.75):
        swish = X / (1 + np.exp(-alpha * X))
        yield f"Swish-{alpha}", single("Swish", X, alpha=alpha, opset=24, expected=swish)
        yield f"SwiGLU-{alpha}", single("SwiGLU", X, other, alpha=alpha, opset=28, expected=swish * other)
    gelu = f32(X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3))))
    yield "GeGLU", single("GeGLU", X, other, approximate="tanh", opset=29, expected=gelu * other)
    for shape in ((), (19,), (3, 1), (2, 3, 19)):
        yield f"PRelu-{len(shape)}", single("PRelu", X, Stored(rand(5, *shape)))
    x, slope = rand(6, 2, 3, 3), rand(7, 3)
    yield "PRelu-opset6", single("PRelu", x, slope, opset=6, expected=np.where(x < 0, x * slope[:, None], x))
    yield "Dropout", single("Dropout", X, Stored(f32(0.5)), Stored(np.array(False)), outputs=2)
    yield "Dropout-opset7", single("Dropout", X, ratio=0.25, opset=7)


def _binary():
    for name, (left, right) in BROADCASTS.items():
        floats = rand(8, *left), rand(9, *right)
        whole = integers(10, -3, 4, *left), integers(11, -3, 4, *right)
        for kind in ("Add", "Sub", "Mul", "Div"):
            yield f"{kind}-{name}", single(kind, *floats)
        yield f"Pow-{name}", single("Pow", abs(floats[0]), floats[1])
        for kind in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "BitwiseAnd", "BitwiseOr"):
            yield f"{kind}-{name}", single(kind, *whole)
        yield f"BitwiseXor-{name}", single("BitwiseXor", *whole)
        for kind in ("And", "Or", "Xor"):
            yield f"{kind}-{name}", single(kind, floats[0] > 0, floats[1] > 0)
    signed, divisors = integers(12, -50, 50, 3, 4), np.array([7, -7, 3, -1], np.int32)
    for dtype in (np.int32, np.int64, np.float64):
        for kind in ("Add", "Sub", "Mul", "Div"):
            yield f"{kind}-{dtype.__name__}", single(kind, signed.astype(dtype), divisors.astype(dtype))
    yield "Add-float16", single("Add", X.astype(np.float16), rand(13, 19).astype(np.float16))
    for fmod in (0, 1):
        yield f"Mod-{fmod}", single("Mod", signed, divisors, fmod=fmod)
    yield "Mod-float", single("Mod", X, f32(-1.25), fmod=1)
    for direction in ("LEFT", "RIGHT"):
        operands = integers(14, 0, 256, 3, 8, dtype=np.uint8), np.arange(8, dtype=np.uint8)
        yield f"BitShift-{direction}", single("BitShift", *operands, direction=direction)
    for kind in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
        yield f"{kind}-edges", single(kind, EDGES, EDGES[:, None])
    yield "Equal-bool", single("Equal", X > 0, X > 1)
    yield "Pow-integer-exponent", single("Pow", X, integers(15, -2, 4, 19, dtype=np.int64))
    yield "Pow-integer-base", single("Pow", i64(2, 9, 10), f32([3, 0.5, 1.5]))
    yield "Pow-integers", single("Pow", i64(2, -3, 7), np.array([10, 3, 0], np.int32))
    yield "Pow-square", single("Pow", X, Stored(f32(2)))


def _old_broadcasts():
    """All sizes are equal, so only `axis` can tell where the right operand goes."""
    left, right = abs(rand(16, 3, 3, 3)), rand(17, 3)
    meanings = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power}
    meanings |= {"Less": np.less, "Greater": np.greater}
    logic = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Equal": np.equal}
    for table, (x, y) in ((meanings, (left, right)), (logic, (left > 0.5, np.array([True, False, True])))):
        for kind, meaning in table.items():
            expected = meaning(x, y[:, None, None])
            yield f"{kind}-axis", single(kind, x, y, broadcast=1, axis=0, opset=6, expected=expected)
    yield "Sub-suffix", single("Sub", left, right, broadcast=1, opset=1, expected=left - right)
    yield "Mul-one-element", single("Mul", left, f32([[2]]), broadcast=1, axis=2, opset=6, expected=left * 2)


def _many_operands():
    operands = rand(18, 2, 1, 5), rand(19, 3, 1), rand(20, 5)
    for kind in ("Min", "Max", "Sum", "Mean"):
        yield kind, single(kind, *operands)
        yield f"{kind}-one", single(kind, X)
    yield "Max-int", single("Max", i64(2**40, -5), i64(3, -(2**40)))
    yield "Where", single("Where", operands[1] > 0, operands[0], operands[2])
    yield "Where-int", single("Where", operands[0] > 0, Stored(i64(2**40)), i64(1, 2, 3, 4, 5))


def _clips():
    low, high = f32(-1), f32(2)
    yield "Clip-stored", single("Clip", X, Stored(low), Stored(high))
    yield "Clip-fed", single("Clip", X, low, high)
    yield "Clip-low", single("Clip", X, Stored(low))
    yield "Clip-fed-high", single("Clip", X, None, high)
    yield "Clip-none", single("Clip", X)
    yield "Clip-crossed", single("Clip", X, Stored(high), Stored(low))
    yield "Clip-int", single("Clip", i64(2**60 + 1, -7, 2**62), None, Stored(np.int64(2**61 + 1)))
    yield "Clip-opset6", single("Clip", X, min=-0.5, opset=6, expected=np.maximum(X, f32(-0.5)))
    yield "Clip-opset1", single("Clip", X, max=0.5, opset=1, expected=np.minimum(X, f32(0.5)))


def _casts():
    for dtype in (bool, np.int8, np.int32, np.int64, np.float16, np.float64):
        yield f"Cast-to-{dtype.__name__}", single("Cast", X, to=element_code(dtype))
        yield f"Cast-from-{dtype.__name__}", single("Cast", X.astype(dtype), to=TensorProto.FLOAT)
    yield "Cast-opset1", single("Cast", X, to="INT32", opset=1, expected=X.astype(np.int32))
    yield "CastLike", single("CastLike", X, i64(1))
    nodes = [op("Cast", "x", "short", to=TensorProto.BFLOAT16), op("Cast", "short", "y", to=TensorProto.FLOAT)]
    yield "Cast-through-bfloat16", build(nodes, {"x": X}, {}, "y")
