"""Small valid ONNX graphs on which inference compilers and converters go wrong.

The expected values come from plain NumPy, so they inherit no runtime's faults. The ONNX text does not pin down four
of them: relu_keeps_nan, resize_scale_keeps_shape and uint8_add_wraps follow ONNX's reference implementation, and
avgpool_ceil_overhang follows PyTorch and ONNX Runtime.
"""

import numpy as np
from onnx import TensorProto

from tests.cases.building import I64_MIN, build, element_code, f32, i64, op, rand
from tests.cases.oracles import batch_norm, bn_params, conv, deconv, normalise, pad_hw, pool, sample_row, softmax

_TRAPS = []


def case(make):
    _TRAPS.append(make)
    return make


def cases():
    return ((make.__name__, make()) for make in _TRAPS)


# ---------------------------------------------------------------- padding


@case
def pad_zero_into_maxpool():
    """Explicit zeros can win the max; MaxPool's own padding never does."""
    x = -1 - np.abs(rand(1, 1, 2, 4, 4))
    nodes = [op("Pad", "x p", "t"), op("MaxPool", "t", "y", kernel_shape=[3, 3], strides=[2, 2])]
    y = pool(pad_hw(x, 1, 1, 1, 1), np.max, 3, 2, 2)
    return build(nodes, {"x": x}, {"p": i64(0, 0, 1, 1, 0, 0, 1, 1)}, {"y": y})


@case
def pad_into_avgpool():
    """Explicit zeros count in the divisor even though count_include_pad is 0."""
    x = rand(2, 1, 2, 4, 4)
    nodes = [op("Pad", "x p", "t"), op("AveragePool", "t", "y", kernel_shape=[3, 3])]
    y = pool(pad_hw(x, 1, 1, 1, 1), np.mean, 3, 1, 4)
    return build(nodes, {"x": x}, {"p": i64(0, 0, 1, 1, 0, 0, 1, 1)}, {"y": y})


def _pad_then_conv(pads, conv_attrs, oracle, value=0.0, mode="constant"):
    x, w = rand(5, 1, 2, 5, 5), rand(6, 3, 2, 3, 3)
    top, left, bottom, right = pads
    consts = {"w": w, "p": i64(0, 0, top, left, 0, 0, bottom, right), "c": f32(value)}
    nodes = [op("Pad", "x p c", "t", mode=mode), op("Conv", "t w", "y", **conv_attrs)]
    return build(nodes, {"x": x}, consts, {"y": oracle(x, w)})


@case
def pad_into_conv_valid():
    """Pads moved into a Conv are ignored while it still says auto_pad=VALID."""
    return _pad_then_conv((1, 1, 1, 1), {"auto_pad": "VALID"}, lambda x, w: conv(x, w, (1, 1, 1, 1)))


@case
def pad_into_conv_with_own_pads():
    """Explicit pads add to the Conv's own, side by side, and do not replace them."""
    return _pad_then_conv((1, 0, 2, 1), {"pads": [0, 2, 1, 0]}, lambda x, w: conv(x, w, (1, 2, 3, 1)))


@case
def pad_negative_into_conv():
    """A negative pad crops; it is not a legal Conv pad and does not cancel the Conv's own."""
    return _pad_then_conv((-1, 0, 0, -1), {"pads": [1, 0, 0, 0]}, lambda x, w: conv(x[:, :, 1:, :-1], w, (1, 0, 0, 0)))


@case
def pad_nonzero_into_conv():
    """Conv pads only with zeros, so a Pad with another value must stay."""
    return _pad_then_conv((1, 1, 1, 1), {}, lambda x, w: conv(pad_hw(x, 1, 1, 1, 1, constant_values=2), w), value=2)


@case
def pad_mixed_sign_is_a_shift():
    """Pads of +1 and -1 sum to zero and keep the shape, yet move the data."""
    x = rand(7, 2, 4)
    return build([op("Pad", "x p", "y")], {"x": x}, {"p": i64(0, 1, 0, -1)}, {"y": np.pad(x[:, :-1], [(0, 0), (1, 0)])})


@case
def conv_same_odd_total():
    """An odd SAME total puts the extra cell last for UPPER and first for LOWER."""
    x, w = rand(9, 1, 2, 4, 4), rand(10, 2, 2, 3, 3)
    nodes = [
        op("Conv", "x w", "upper", auto_pad="SAME_UPPER", strides=[2, 2]),
        op("Conv", "x w", "lower", auto_pad="SAME_LOWER", strides=[2, 2]),
    ]
    return build(
        nodes, {"x": x}, {"w": w}, {"upper": conv(x, w, (0, 0, 1, 1), 2), "lower": conv(x, w, (1, 1, 0, 0), 2)}
    )


# ---------------------------------------------------------------- pooling


@case
def avgpool_ceil_overhang():
    """count_include_pad counts declared padding but not the overhang that ceil_mode adds."""
    x = rand(11, 1, 1, 4, 4)
    attrs = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1, "count_include_pad": 1}
    y = pool(pad_hw(x, 1, 1, 1, 1), np.mean, 3, 2, 3)
    return build([op("AveragePool", "x", "y", **attrs)], {"x": x}, {}, {"y": y})


@case
def maxpool_ceil_window_in_padding():
    """A ceil_mode window that would start in the trailing padding is dropped."""
    x = rand(13, 1, 1, 5, 5)
    node = op("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1)
    y = pool(pad_hw(x, 1, 1, 1, 1, constant_values=-np.inf), np.max, 2, 2, 3)
    return build([node], {"x": x}, {}, {"y": y}, opset=22)


# ---------------------------------------------------------------- old opsets


@case
def legacy_broadcast_axis():
    """Before opset 7 `axis` places the smaller operand; NumPy rules fit too but pick other axes."""
    a, b = rand(14, 2, 3, 3, 3), rand(15, 3, 3)
    node = op("Add", "a b", "y", broadcast=1, axis=1)
    return build([node], {"a": a, "b": b}, {}, {"y": a + b[:, :, None]}, opset=6)


@case
def softmax_opset11_flattens():
    """Before opset 13 Softmax defaults to axis 1 and normalises over every later axis too."""
    x = rand(16, 2, 3, 4)
    return build([op("Softmax", "x", "y")], {"x": x}, {}, {"y": softmax(x, (1, 2))}, opset=11)


# ---------------------------------------------------------------- reductions


@case
def reduce_noop_axes_absent():
    """With noop_with_empty_axes and no axes input at all, nothing is reduced."""
    x = rand(17, 2, 3)
    return build([op("ReduceSum", "x", "y", noop_with_empty_axes=1)], {"x": x}, {}, {"y": x})


@case
def reduce_empty_axes_means_all():
    """Without the noop flag an empty axes tensor reduces everything, unlike NumPy's axis=()."""
    x = rand(19, 2, 3)
    return build([op("ReduceSum", "x axes", "y")], {"x": x}, {"axes": i64()}, {"y": x.sum(keepdims=True)})


@case
def reduce_over_zero_length_axis():
    """Reducing no elements gives the identity: 0 for sum, 1 for product, -inf for max."""
    nodes = [op("Reduce" + kind, "x axes", kind.lower(), keepdims=0) for kind in ("Sum", "Prod", "Max")]
    outputs = {"sum": f32([0, 0]), "prod": f32([1, 1]), "max": f32([-np.inf, -np.inf])}
    return build(nodes, {"x": rand(21, 2, 0)}, {"axes": i64(1)}, outputs, opset=20)


def _spelled_out_layer_norm(x, gain, keepdims):
    shift = rand(22, *gain.shape)
    nodes = [
        op("ReduceMean", "x", "mean", axes=[-1], keepdims=keepdims),
        op("Sub", "x mean", "centred"),
        op("Pow", "centred two", "squared"),
        op("ReduceMean", "squared", "var", axes=[-1], keepdims=keepdims),
        op("Add", "var eps", "safe"),
        op("Sqrt", "safe", "std"),
        op("Div", "centred std", "unit"),
        op("Mul", "unit gain", "scaled"),
        op("Add", "scaled shift", "y"),
    ]
    consts = {"two": f32(2), "eps": f32(1e-5), "gain": gain, "shift": shift}
    return build(nodes, {"x": x}, consts, {"y": normalise(x, bool(keepdims)) * gain + shift}, opset=17)


@case
def layernorm_lookalike_keepdims0():
    """With keepdims=0 on a square input the statistics broadcast along the other axis."""
    return _spelled_out_layer_norm(rand(23, 4, 4), rand(24, 4), keepdims=0)


# ---------------------------------------------------------------- Resize


def _resize_row(x, scale, expected, transform, **attrs):
    node = op("Resize", "x _ scales", "y", coordinate_transformation_mode=transform, **attrs)
    return build([node], {"x": x}, {"scales": f32([1, 1, 1, scale])}, {"y": expected})


@case
def resize_nearest_half_pixel_floor():
    """half_pixel with floor maps the first output to index -1, which must be clamped."""
    x = rand(29, 1, 1, 1, 3)
    return _resize_row(x, 2, x[..., [0, 0, 0, 1, 1, 2]], "half_pixel", mode="nearest", nearest_mode="floor")


@case
def resize_linear_align_corners():
    """align_corners spaces samples by (in - 1) / (out - 1), not by the scale."""
    x = rand(31, 1, 1, 1, 3)
    return _resize_row(x, 2, sample_row(x, np.linspace(0, 2, 6)), "align_corners", mode="linear")


@case
def resize_scale_keeps_shape():
    """A scale of 1.125 leaves a length of 4 unchanged but still moves the samples."""
    x = rand(32, 1, 1, 1, 4)
    return _resize_row(x, 1.125, sample_row(x, np.arange(4) / 1.125), "asymmetric", mode="linear")


# ---------------------------------------------------------------- folding into convolutions


@case
def bn_shared_conv_weight():
    """Two Convs share a weight but not a BatchNorm, so folding in place corrupts the other."""
    a, b, w = rand(33, 1, 2, 3, 3), rand(34, 1, 2, 3, 3), rand(35, 3, 2, 2, 2)
    first, second = bn_params(36, 3, "1"), bn_params(37, 3, "2")
    nodes = [
        op("Conv", "a w", "ca"),
        op("BatchNormalization", "ca g1 b1 m1 v1", "ya"),
        op("Conv", "b w", "cb"),
        op("BatchNormalization", "cb g2 b2 m2 v2", "yb"),
    ]
    outputs = {"ya": batch_norm(conv(a, w), first), "yb": batch_norm(conv(b, w), second)}
    return build(nodes, {"a": a, "b": b}, {"w": w, **first, **second}, outputs)


@case
def bn_conv_result_also_output():
    """The Conv result is needed unnormalised as well, so the BatchNorm cannot absorb it."""
    x, w, params = rand(41, 1, 2, 3, 3), rand(42, 3, 2, 2, 2), bn_params(43, 3)
    nodes = [op("Conv", "x w", "raw"), op("BatchNormalization", "raw g b m v", "y")]
    return build(nodes, {"x": x}, {"w": w, **params}, {"raw": conv(x, w), "y": batch_norm(conv(x, w), params)})


@case
def conv_add_row_is_not_bias():
    """A vector as long as the channel count still broadcasts along the width."""
    x, w, row = rand(47, 1, 2, 4, 4), rand(48, 4, 2, 1, 1), rand(49, 4)
    nodes = [op("Conv", "x w", "t"), op("Add", "t row", "y")]
    return build(nodes, {"x": x}, {"w": w, "row": row}, {"y": conv(x, w) + row})


@case
def convtranspose_grouped():
    """Grouped ConvTranspose with several input and output channels in each group."""
    x, w = rand(50, 1, 4, 2, 2), rand(51, 4, 3, 2, 2)
    node = op("ConvTranspose", "x w", "y", group=2, strides=[2, 2])
    return build([node], {"x": x}, {"w": w}, {"y": deconv(x, w, 2, groups=2)})


@case
def convtranspose_output_padding():
    """output_padding gives back a cropped row and column of real values, not zeros."""
    x, w = rand(52, 1, 2, 3, 3), rand(53, 2, 1, 3, 3)
    node = op("ConvTranspose", "x w", "y", strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1])
    return build([node], {"x": x}, {"w": w}, {"y": deconv(x, w, 2)[:, :, 1:, 1:]})


# ---------------------------------------------------------------- transposes and layout


@case
def identity_transpose_into_gemm():
    """A Transpose with perm [0, 1] must not flip transA when MatMul and Add become a Gemm."""
    x, w, b = rand(56, 3, 3), rand(57, 3, 2), rand(58, 2)
    nodes = [op("Transpose", "x", "t", perm=[0, 1]), op("MatMul", "t w", "m"), op("Add", "m b", "y")]
    return build(nodes, {"x": x}, {"w": w, "b": b}, {"y": x @ w + b})


def _transposed_matrix_times_vector(dtype):
    m, v = rand(62, 3, 3).astype(dtype), rand(63, 3).astype(dtype)
    nodes = [op("Transpose", "m", "t", perm=[1, 0]), op("MatMul", "t v", "y")]
    return build(nodes, {"m": m, "v": v}, {}, {"y": m.T @ v})


@case
def transpose_matmul_float64():
    """Transpose and MatMul may only be fused for element types that the fused kernel has."""
    return _transposed_matrix_times_vector(np.float64)


@case
def transpose_around_softmax11():
    """Old Softmax covers a run of axes, so moving a Transpose through it needs more than a new axis."""
    x = rand(64, 1, 3, 3, 3)
    nodes = [
        op("Transpose", "x", "t", perm=[0, 2, 3, 1]),
        op("Softmax", "t", "s", axis=2),
        op("Transpose", "s", "y", perm=[0, 3, 1, 2]),
    ]
    return build(nodes, {"x": x}, {}, {"y": softmax(x, (1, 3))}, opset=11)


@case
def transpose_through_pad_and_reduce():
    """Pads and axes must be permuted, and the permutation shrinks once keepdims=0 drops an axis."""
    x = rand(65, 2, 3, 3, 3)
    nodes = [
        op("Transpose", "x", "t", perm=[0, 2, 3, 1]),
        op("Pad", "t p", "padded"),
        op("ReduceSum", "padded axes", "r", keepdims=0),
        op("Transpose", "r", "y", perm=[0, 2, 1]),
    ]
    y = np.pad(x.transpose(0, 2, 3, 1), [(0, 0), (1, 0), (0, 2), (0, 0)]).sum(2).transpose(0, 2, 1)
    return build(nodes, {"x": x}, {"p": i64(0, 1, 0, 0, 0, 0, 2, 0), "axes": i64(-2)}, {"y": y})


@case
def layout_equal_dims_reshape():
    """With C = H = W the shape cannot reveal the layout, and Reshape needs NCHW order."""
    x, w = rand(67, 1, 2, 4, 4), rand(68, 4, 2, 1, 1)
    nodes = [op("Conv", "x w", "t"), op("Reshape", "t shape", "y")]
    return build(nodes, {"x": x}, {"w": w, "shape": i64(1, 32, 2)}, {"y": conv(x, w).reshape(1, 32, 2)})


@case
def batch_axis_softmax():
    """Softmax over axis 0 has no meaning once a converter has stripped the batch axis."""
    x, w = rand(69, 2, 2, 3, 3), rand(70, 3, 2, 1, 1)
    nodes = [op("Conv", "x w", "t"), op("Softmax", "t", "y", axis=0)]
    return build(nodes, {"x": x}, {"w": w}, {"y": softmax(conv(x, w), 0)})


@case
def sibling_slices_reshaped():
    """Hoisting the Reshapes of two slices above the split must keep each half's elements together."""
    x = rand(72, 2, 3, 8)
    nodes, outputs = [], {}
    for tag, bounds, half in (("a", "c0 c4", x[..., :4]), ("b", "c4 c8", x[..., 4:])):
        nodes += [
            op("Slice", f"x {bounds} axis", f"s{tag}"),
            op("Reshape", f"s{tag} shape", f"r{tag}"),
            op("Transpose", f"r{tag}", f"y{tag}", perm=[0, 2, 1, 3]),
        ]
        outputs[f"y{tag}"] = half.reshape(2, 3, 2, 2).transpose(0, 2, 1, 3)
    consts = {"c0": i64(0), "c4": i64(4), "c8": i64(8), "axis": i64(2), "shape": i64(2, 3, 2, 2)}
    return build(nodes, {"x": x}, consts, outputs)


# ---------------------------------------------------------------- integers and casts


@case
def int_div_truncates():
    """Integer Div rounds toward zero; Python's // does not."""
    feeds = {"a": i64(-9, 9, -9, 9, -1), "b": i64(4, -4, -4, 4, 3)}
    return build([op("Div", "a b", "y")], feeds, {}, {"y": i64(-2, -2, 2, 2, 0)})


@case
def int32_div_is_exact():
    """Integers above 2**24 lose digits if the division runs in float32."""
    a, b = np.array([2_000_000_011, 123_456_789, 16_777_217], np.int32), np.array([3, 1, 1], np.int32)
    return build([op("Div", "a b", "y")], {"a": a, "b": b}, {}, {"y": a // b})


@case
def int64_is_not_int32():
    """int64 values beyond 32 bits must not be narrowed on the way."""
    a, b = i64(2**40 + 1, -(2**35), 2**31 - 1), i64(1, 5, 1)
    return build([op("Add", "a b", "y")], {"a": a, "b": b}, {}, {"y": a + b})


@case
def uint8_add_wraps():
    """Plain uint8 arithmetic wraps around; only quantized operators saturate."""
    a, b = np.array([250, 3, 129], np.uint8), np.array([9, 4, 129], np.uint8)
    return build([op("Add", "a b", "y")], {"a": a, "b": b}, {}, {"y": a + b})


def _cast_there_and_back(x, through):
    nodes = [
        op("Cast", "x", "t", to=element_code(through)),
        op("Cast", "t", "y", to=element_code(x.dtype)),
    ]
    return build(nodes, {"x": x}, {}, {"y": x.astype(through).astype(x.dtype)})


@case
def cast_through_int():
    """float -> int -> float drops the fraction and is not a no-op."""
    return _cast_there_and_back(f32([2.75, -2.75, 0.5, -0.25]), np.int32)


@case
def cast_through_int8():
    """Narrowing an integer keeps the low bits; it does not saturate."""
    return _cast_there_and_back(np.array([130, -131, 261, 5], np.int32), np.int8)


@case
def noop_cast_times_folded_one():
    """Removing a no-op Cast and rewriting (1 / c) * t in one sweep must not leave a dangling name."""
    x = rand(73, 2, 3)
    nodes = [op("Cast", "x", "t", to=TensorProto.FLOAT), op("Div", "one unit", "r"), op("Mul", "r t", "y")]
    return build(nodes, {"x": x}, {"one": f32(1), "unit": f32(1)}, {"y": x})


@case
def relu_then_clip_float64():
    """Merging Relu into Clip must raise the lower bound, whatever the element type."""
    x = np.array([-3, -0.5, 0.5, 3])
    nodes = [op("Relu", "x", "t"), op("Clip", "t low high", "y")]
    return build(nodes, {"x": x}, {"low": np.float64(-2), "high": np.float64(2)}, {"y": x.clip(0, 2)})


# ---------------------------------------------------------------- algebra that only looks safe


@case
def mul_zero_nonfinite():
    """x * 0 is NaN where x is infinite or NaN."""
    x = f32([1.5, np.inf, -np.inf, np.nan])
    return build([op("Mul", "x zero", "y")], {"x": x}, {"zero": f32(0)}, {"y": f32([0, np.nan, np.nan, np.nan])})


@case
def relu_keeps_nan():
    """Relu written as a compare and select turns NaN into 0 and hides it."""
    return build([op("Relu", "x", "y")], {"x": f32([np.nan, -1, 2])}, {}, {"y": f32([np.nan, 0, 2])})


@case
def add_zero_that_broadcasts():
    """Adding zeros changes no value but may change the shape."""
    x, zeros = rand(74, 3), np.zeros((2, 3), np.float32)
    nodes = [op("Add", "x zeros", "t"), op("Neg", "t", "y")]
    return build(nodes, {"x": x}, {"zeros": zeros}, {"y": -(x + zeros)})


# ---------------------------------------------------------------- merging equal things


@case
def cse_attributes_differ():
    """Nodes with the same type and inputs differ if an attribute does, even a defaulted one."""
    x = f32([-2, -1, 3])
    nodes = [op("LeakyRelu", "x", "a"), op("LeakyRelu", "x", "b", alpha=0.5), op("Sub", "a b", "y")]
    return build(nodes, {"x": x}, {}, {"y": np.minimum(x, 0) * f32(0.01 - 0.5)})


@case
def cse_both_are_outputs():
    """Two equal computations may merge, but both output names must still be produced."""
    x = rand(75, 4)
    nodes = [op("Abs", "x", "a"), op("Abs", "x", "b"), op("Identity", "a", "ya"), op("Identity", "b", "yb")]
    return build(nodes, {"x": x}, {}, {"ya": np.abs(x), "yb": np.abs(x)})


# ---------------------------------------------------------------- aliasing and graph boundaries


@case
def inplace_through_view():
    """The last use of a reshaped view is not the last use of the buffer behind it."""
    x = rand(76, 3, 3)
    nodes = [
        op("Neg", "x", "t"),
        op("Reshape", "t flat", "view"),
        op("Relu", "view", "r"),
        op("Reshape", "r square", "back"),
        op("MatMul", "back t", "y"),
    ]
    return build(nodes, {"x": x}, {"flat": i64(9), "square": i64(3, 3)}, {"y": np.maximum(-x, 0) @ -x})


@case
def slice_view_into_norm():
    """A slice kept as a strided view must not reach a kernel that assumes packed rows."""
    x, gain = rand(79, 2, 3, 8), rand(80, 4)
    nodes = [op("Slice", "x starts ends axes", "t"), op("LayerNormalization", "t gain", "y")]
    consts = {"starts": i64(1, 2), "ends": i64(3, 6), "axes": i64(1, 2), "gain": gain}
    return build(nodes, {"x": x}, consts, {"y": normalise(x[:, 1:3, 2:6]) * gain})


@case
def output_is_input():
    """A graph input is listed as an output with no node in between, and is also read."""
    x = rand(81, 4)
    return build([op("Neg", "x", "y")], {"x": x}, {}, {"x": x, "y": -x})


@case
def initializer_overridden_by_feed():
    """An initializer that is also a graph input is only a default and cannot be folded."""
    x, given = rand(84, 4), rand(85, 4)
    nodes = [op("Neg", "k", "t"), op("Mul", "x t", "y")]
    return build(nodes, {"x": x, "k": given}, {"k": np.ones(4, np.float32)}, {"y": x * -given})


# ---------------------------------------------------------------- zero-size tensors and Reshape


@case
def concat_with_empty():
    """Zero-length operands, first and last, add nothing to a Concat."""
    x = rand(86, 2, 3)
    return build([op("Concat", "e x e", "y", axis=1)], {"e": rand(87, 2, 0), "x": x}, {}, {"y": x})


@case
def matmul_empty_inner():
    """An inner length of 0 gives a full-size result of zeros, which must be written."""
    feeds = {"a": rand(88, 2, 0), "b": rand(89, 0, 3)}
    return build([op("MatMul", "a b", "y")], feeds, {}, {"y": np.zeros((2, 3), np.float32)})


@case
def broadcast_one_against_zero():
    """Broadcasting length 1 against length 0 gives 0, not the larger of the two."""
    a, b = rand(90, 2, 1), rand(91, 0)
    return build([op("Mul", "a b", "y")], {"a": a, "b": b}, {}, {"y": a * b})


@case
def reshape_chain_allowzero():
    """Merged Reshapes must keep allowzero, or a literal 0 turns into 'copy this dimension'."""
    nodes = [op("Reshape", "x first", "t"), op("Reshape", "t second", "y", allowzero=1)]
    consts = {"first": i64(5, 4, -1), "second": i64(0, 0, 7)}
    return build(nodes, {"x": rand(92, 0, 4, 5)}, consts, {"y": np.zeros((0, 0, 7), np.float32)})


# ---------------------------------------------------------------- Slice going backwards


def _slice_columns(start, end, step, columns):
    x = rand(94, 2, 7)
    consts = {"start": i64(start), "end": i64(end), "axis": i64(1), "step": i64(step)}
    return build([op("Slice", "x start end axis step", "y")], {"x": x}, consts, {"y": x[:, i64(*columns)]})


@case
def slice_backward_strided():
    """A backward slice starts exactly at `start`; it is not a forward slice reversed."""
    return _slice_columns(6, 0, -2, [6, 4, 2])


@case
def slice_backward_whole():
    """A full reversal keeps the shape, is not a no-op, and INT64_MIN must not overflow."""
    return _slice_columns(-1, I64_MIN, -1, [6, 5, 4, 3, 2, 1, 0])


@case
def slice_backward_start_underflows():
    """Going backwards, ONNX clamps a too-negative start to 0 where NumPy selects nothing."""
    return _slice_columns(-20, I64_MIN, -1, [0])
