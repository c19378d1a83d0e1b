"""Elementwise ops, reductions and products."""

import numpy as np
import tensorflow as tf

from tests.tensorflow_cases.building import Case, as_of, bools, each, floats, given, integers, raw, weights

_SPECIAL = given([0, -0.0, 0.5, 1.5, 2.5, -0.5, -1.5, 7, np.inf, -np.inf, np.nan], free=(0,))
_DIVISORS = given([3, -3, 1, -1, 7], np.int32)
_COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"
_RANGES = [(-6.0, 6.0), (-0.7, 1.3), (0.3, 1.7), (-1.9, -0.2)]


def _reductions(names, *axes):
    def function(x):
        return [each(names, "input", axis=axis, keep_dims=keeps)(x) for axis in axes for keeps in (False, True)]

    return function


def _running(x):
    flags = [(False, False), (True, False), (False, True), (True, True)]
    return [each("Cumsum Cumprod", "x", axis=-2, exclusive=first, reverse=second)(x) for first, second in flags]


def _top_of_old(x):
    as_of(6)
    return raw.TopK(input=x, k=2)


def _fake_quant(x):
    lows, highs = zip(*_RANGES)
    return (
        [raw.FakeQuantWithMinMaxArgs(inputs=x, min=low, max=high) for low, high in _RANGES],
        raw.FakeQuantWithMinMaxVars(inputs=x, min=-1.1, max=0.9, num_bits=4, narrow_range=True),
        raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=0.0),
        raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=lows, max=highs, num_bits=5),
    )


CASES = {
    "unary": Case(
        each("Abs Asinh Atan Cos Cosh Erf Erfc Exp Expm1 Neg Sigmoid Sin Sinh Square Tanh", "x"), floats(3, 7)
    ),
    "unary-fractions": Case(each("Acos Asin Atanh Log1p Tan", "x"), floats(3, 7, low=-0.9, high=0.9)),
    "unary-positive": Case(each("Acosh Inv Log Reciprocal Rsqrt Sqrt", "x"), floats(3, 7, low=1.1, high=9)),
    "unary-special": Case(each("Ceil Floor Rint Round Sign IsNan IsInf IsFinite", "x"), _SPECIAL),
    "unary-integers": Case(each("Abs Neg Sign Square Invert", "x"), integers(3, 7)),
    "unary-empty": Case(each("Abs Exp", "x"), floats(0, 7)),
    "binary": Case(
        each(
            "Add AddV2 Sub Mul Div RealDiv Maximum Minimum SquaredDifference FloorDiv FloorMod Mod TruncateMod",
            "x",
            "y",
        ),
        floats(3, 1, 5),
        floats(4, 5),
    ),
    "binary-integers": Case(
        each(
            "AddV2 Sub Mul Div FloorDiv FloorMod Mod TruncateDiv TruncateMod BitwiseAnd BitwiseOr BitwiseXor", "x", "y"
        ),
        integers(9, 5),
        _DIVISORS,
    ),
    "binary-rounded_quotient": Case(each("FloorDiv TruncateDiv", "x", "y"), given([1, -1, 7.5]), given([0.1, 0.3, -2])),
    "binary-nan": Case(each("Maximum Minimum " + _COMPARISONS, "x", "y"), _SPECIAL, given(0.5)),
    "binary-zeros": Case(
        each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", "x", "y"), given([[0], [2], [np.inf]]), given([0, 3, 0.5])
    ),
    "binary-sizes": Case(
        lambda x: [each("FloorDiv FloorMod TruncateDiv", "x", y=y)(tf.shape(x) - 6) for y in (4, -4)], floats(3, 11)
    ),
    "Pow": Case(each("Pow Atan2", "x", "y"), floats(3, 5, low=0.1), floats(5)),
    "shifts": Case(each("LeftShift RightShift", "x", "y"), integers(4, 1), given([-1, 0, 3, 31, 40], np.int32)),
    "comparisons": Case(each(_COMPARISONS, "x", "y"), integers(9, 5, low=-3, high=4), _DIVISORS),
    "ApproximateEqual": Case(each("ApproximateEqual", "x", "y"), given([1, 1, 1]), given([1, 1.000005, 1.0001])),
    "logic": Case(
        lambda x, y: (each("LogicalAnd LogicalOr", "x", "y")(x, y), raw.LogicalNot(x=x)), bools(4, 5), bools(5)
    ),
    "AddN": Case(lambda x, y: raw.AddN(inputs=[x, y, x]), floats(2, 3), floats(2, 3, seed=1)),
    "ClipByValue": Case(lambda x: raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=1.0), floats(4, 5)),
    "Select": Case(each("Select", "condition", "x", "y"), bools(5), floats(5, 5), floats(5, 5, seed=1)),
    "SelectV2": Case(each("SelectV2", "condition", "t", "e"), bools(5), floats(5, 5), floats(5, 1)),
    "Cast": Case(
        lambda x, n: [tf.cast(x, to) for to in ("int32", "int8", "bool", "float16", "float64")] + [tf.cast(n, "uint8")],
        given([0, 0.9, -0.9, 2.5, -77.7]),
        integers(7, low=-999, high=999),
    ),
    "Bitcast": Case(lambda x: tf.bitcast(x, tf.int32), floats(3, 2)),
    "activations": Case(
        each("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu", "features"), floats(5, 7, low=-9, high=9)
    ),
    "LeakyRelu-steep": Case(each("LeakyRelu", "features", alpha=0.7), floats(5, 7)),
    "Softmax": Case(each("Softmax LogSoftmax", "logits"), floats(2, 3, 7, free=(0, 2))),
    "reductions": Case(
        _reductions("Sum Mean Prod Max Min EuclideanNorm", [0, -1], 1, []), floats(2, 3, 5, free=(0, 1))
    ),
    "reductions-integers": Case(_reductions("Sum Mean Prod Max Min", [1]), integers(6, 3)),
    "reductions-bytes": Case(_reductions("Mean", [1]), integers(3, 9, low=100, high=256, dtype=np.uint8)),
    "reductions-empty": Case(_reductions("Sum Mean Prod Max Min", [0], [1]), floats(0, 3)),
    "reductions-bool": Case(_reductions("All Any", [1], [0, 1]), bools(9, 2)),
    "L2Loss": Case(each("L2Loss", "t"), floats(3, 5)),
    "ArgMax": Case(
        lambda x: (each("ArgMax ArgMin", "input", dimension=-1)(x), tf.argmax(x, 0, tf.int32)),
        integers(6, 9, low=0, high=4),
    ),
    "running": Case(_running, floats(2, 4, 3, free=(0, 1))),
    "TopK": Case(
        lambda x, k: (tf.math.top_k(x, 3), tf.math.top_k(x, k)), integers(4, 9, low=0, high=5), given(4, np.int32)
    ),
    "TopK-attribute": Case(_top_of_old, floats(4, 9), twin=lambda x: tf.math.top_k(x, 2)),  # its kernel is gone
    "CheckNumerics": Case(each("CheckNumerics CheckNumericsV2", "tensor", message="x"), floats(3)),
    "bounds": Case(
        each("LowerBound UpperBound", "sorted_inputs", "values"), given([[0, 3, 3, 9]]), given([[-1, 3, 4, 9, 10]])
    ),
    "MatMul": Case(
        lambda x, y: (tf.matmul(x, y, transpose_b=True), tf.matmul(x, x, transpose_a=True), x @ weights(5, 2)),
        floats(3, 5),
        floats(4, 5),
    ),
    "BatchMatMul": Case(each("BatchMatMul", "x", "y", adj_x=True, adj_y=True), floats(2, 5, 3), floats(2, 4, 5)),
    "BatchMatMulV2": Case(each("BatchMatMulV2", "x", "y"), floats(2, 1, 3, 5), floats(4, 5, 2)),
    "BatchMatMulV3": Case(
        each("BatchMatMulV3", "x", "y", Tout=tf.int32),
        integers(2, 3, 5, low=-99, dtype=np.int8),
        integers(5, 2, dtype=np.int8),
    ),
    "Einsum": Case(
        lambda x, y: [raw.Einsum(inputs=[x, y], equation=text) for text in ("abc,cde->abde", "...c,cde->e...")],
        floats(2, 3, 4),
        floats(4, 5, 2),
    ),
    "MatrixBandPart": Case(
        lambda x: [tf.linalg.band_part(x, *band) for band in ((-1, 0), (0, -1), (1, 2))], floats(2, 4, 5, free=(1, 2))
    ),
    "MatrixDiag": Case(
        lambda x: (
            raw.MatrixDiag(diagonal=x),
            raw.MatrixDiagV2(diagonal=x, k=0, num_rows=-1, num_cols=-1, padding_value=7.0),
            tf.eye(tf.shape(x)[1]),
        ),
        floats(2, 3, free=(0, 1)),
    ),
    "FakeQuant": Case(_fake_quant, floats(9, 4)),
}
