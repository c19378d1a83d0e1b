"""Relatives of the traps: the same kinds of fault, met through other ops, axes and types."""

import numpy as np
from onnx import TensorProto

from tests.cases.building import build, f32, i64, integers, op, rand
from tests.cases.oracles import bn_params

IMAGE = rand(1, 2, 3, 5, 5)
SQUARE = rand(2, 4, 4)


def padding():
    negative, border = -1 - np.abs(IMAGE), {"p": i64(0, 0, 1, 2, 0, 0, 2, 1), "w": rand(3, 3, 3, 3, 3)}
    layers = {
        "conv": op("Conv", "t w", "y"),
        "same_conv": op("Conv", "t w", "y", auto_pad="SAME_LOWER", strides=[2, 2]),
        "conv_transpose": op("ConvTranspose", "t w", "y", strides=[2, 2]),
        "ceil_max_pool": op("MaxPool", "t", "y", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        "ceil_average": op("AveragePool", "t", "y", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        "narrow_average": op("AveragePool", "t", "y", kernel_shape=[2, 2]),
        "global_average": op("GlobalAveragePool", "t", "y"),
    }
    for mode in ("constant", "reflect"):
        for name, layer in layers.items():
            nodes = [op("Pad", "x p", "t", mode=mode), layer]
            yield f"{mode}_pad_into_{name}", build(nodes, {"x": negative}, border, "y", stretch=(2, 3))
    channels = {"p": i64(0, 1, 0, 0, 0, 0, 0, 0), "w": rand(4, 2, 4, 1, 1)}
    yield "channel_pad_into_conv", build([op("Pad", "x p", "t"), layers["conv"]], {"x": IMAGE}, channels, "y")
    twice = [op("Pad", "x crop", "t"), op("Pad", "t grow", "y")]
    yield "crop_then_pad", build(twice, {"x": SQUARE}, {"crop": i64(-1, 0, 0, -1), "grow": i64(1, 0, 0, 1)}, "y")


def biases():
    """What is added to a layer is its bias only along the right axis, and only if nothing else reads the layer."""
    x, w = rand(5, 4, 2, 4, 4), rand(6, 4, 2, 1, 1)
    shapes = {"batch": (4, 1, 1, 1), "channels": (4, 1, 1), "height": (4, 1), "scalar": (), "rank_5": (4, 1, 1, 1, 1)}
    for name, shape in shapes.items():
        nodes = [op("Conv", "x w", "t"), op("Add", "k t", "y")]
        yield f"conv_add_{name}", build(nodes, {"x": x}, {"w": w, "k": rand(7, *shape)}, "y")
    yield "conv_add_fed", build(nodes, {"x": x, "k": rand(7, 1, 4, 1, 1)}, {"w": w}, "y")
    yield "conv_before_bias_is_output", build(nodes, {"x": x}, {"w": w, "k": rand(7, 4, 1, 1)}, "t y")
    yield "conv_added_to_itself", build([nodes[0], op("Add", "t t", "y")], {"x": x[:1, :, :1, :1]}, {"w": w}, "y")
    nodes = [op("MatMul", "x w", "t"), op("Add", "t k", "y")]
    yield "matmul_add_column", build(nodes, {"x": SQUARE}, {"w": rand(8, 4, 4), "k": rand(9, 4, 1)}, "y")
    yield "matmul_add_taller", build(nodes, {"x": SQUARE[:1]}, {"w": rand(8, 4, 4), "k": rand(9, 3, 4)}, "y")
    empty = {"w": rand(8, 0, 4), "k": f32([1, 2, 3, 4])}
    yield "matmul_empty_inner_add", build(nodes, {"x": rand(0, 1, 0)}, empty, {"y": empty["k"][None]})
    nodes = [op("ConvTranspose", "x w", "t", group=2), op("BatchNormalization", "t g b m v", "y")]
    yield (
        "bn_after_grouped_conv_transpose",
        build(nodes, {"x": x}, {"w": rand(10, 2, 2, 2, 2), **bn_params(11, 4)}, "y"),
    )
    nodes = [op("BatchNormalization", "x g b m v", "t"), op("Conv", "t w", "y", pads=[1] * 4)]
    yield "bn_before_padded_conv", build(nodes, {"x": x}, {"w": rand(12, 3, 2, 3, 3), **bn_params(13, 2)}, "y")


def gains():
    nodes = [op("LayerNormalization", "x one", "t"), op("Mul", "t g", "u"), op("Add", "u s", "y")]
    for name, (gain, shift) in {"gain": ((4, 1), (4,)), "shift": ((4,), (4, 1))}.items():
        constants = {"one": np.ones(4, np.float32), "g": rand(14, *gain), "s": rand(15, *shift)}
        yield f"layer_norm_{name}_along_rows", build(nodes, {"x": SQUARE}, constants, "y")
    yield "layer_norm_before_gain_is_output", build(nodes, {"x": SQUARE}, constants, "t u y")
    nodes = [op("ReduceMax", "x axes", "t"), op("Reshape", "t shape", "y")]
    feeds = {"x": rand(16, 3, 3, 3)}
    yield "reduce_then_other_reshape", build(nodes, feeds, {"axes": i64(0), "shape": i64(3, 1, 3)}, "y")


def broadcasts():
    """Two operands may be repeated along the same axis, which ONNX's own broadcasting would then lose."""
    nodes = [op("Expand", "a shape", "p"), op("Expand", "b shape", "q")]
    feeds, shape = {"a": rand(17, 1, 3, 3), "b": rand(18, 3, 1)}, {"shape": i64(2, 3, 3)}
    for kind in ("Sub", "MatMul", "Less", "PRelu"):
        yield f"both_expanded_into_{kind}", build([*nodes, op(kind, "p q", "y")], feeds, shape, "y")
    ones = {"k": np.ones((1, 1, 1), np.float32)}
    yield "mul_one_that_adds_axes", build([op("Mul", "x k", "y")], {"x": SQUARE}, ones, "y")
    nodes = [op("Unsqueeze", "a first", "p"), op("Unsqueeze", "b first", "q"), op("Sub", "p q", "y")]
    yield "both_unsqueezed", build(nodes, {"a": SQUARE, "b": SQUARE[0]}, {"first": i64(0)}, "y")


def algebra():
    odd = f32([1.5, 0, np.inf, -np.inf, np.nan])
    for kind in ("Sub", "Div", "Equal"):
        yield f"{kind}_with_itself", build([op(kind, "x x", "y")], {"x": odd}, {}, "y")
    nodes = [op("Add", "x zero", "t"), op("Reciprocal", "t", "y")]
    yield "add_zero_clears_the_sign", build(nodes, {"x": f32([-0.0, 2])}, {"zero": f32(0)}, {"y": f32([np.inf, 0.5])})
    nodes = [op("Div", "x three", "t"), op("Mul", "t three", "y")]
    yield "int_div_then_mul", build(nodes, {"x": integers(19, -9, 9, 8)}, {"three": np.int32(3)}, "y")
    nodes = [op("Cast", "x", "t", to=TensorProto.BOOL), op("Cast", "t", "y", to=TensorProto.FLOAT)]
    yield "cast_through_bool", build(nodes, {"x": odd}, {}, "y")
    nodes = [
        op("Mul", "x zero", "a"),
        op("Mul", "x minus", "b"),
        op("Reciprocal", "a", "y"),
        op("Reciprocal", "b", "z"),
    ]
    yield "cse_zeros_differ_in_sign", build(nodes, {"x": f32([1, 2])}, {"zero": f32(0), "minus": f32(-0.0)}, "y z")


def boundaries():
    nodes = [op("Identity", "k", "y"), op("Identity", "x", "z"), op("Identity", "x", "again")]
    yield "outputs_without_layers", build(nodes, {"x": SQUARE}, {"k": rand(20, 3)}, "y z again")
    nodes = [op("Neg", "constant", "size_out", name="a"), op("Add", "size_out k", "a_out", name="b")]
    yield "names_like_generated_ones", build(nodes, {"constant": SQUARE}, {"k": f32(2)}, "a_out size_out")
    feeds = {"x": IMAGE, "w": rand(21, 3, 3, 1, 1)}
    nodes = [op("Conv", "x w", "t"), op("BatchNormalization", "t g b m v", "y")]
    constants = {"w": rand(22, 3, 3, 1, 1), **bn_params(23, 3)}
    yield "overridden_conv_weight", build(nodes, feeds, constants, "y").with_fixed("w")
    nodes = [op("Slice", "x start end axis step", "t"), op("Slice", "t start end axis step", "y")]
    ranges = {"start": i64(-2), "end": i64(-100), "axis": i64(1), "step": i64(-2)}
    yield "slice_backward_twice", build(nodes, {"x": rand(24, 2, 9)}, ranges, "y", stretch=(1,))


def cases():
    for family in (padding, biases, gains, broadcasts, algebra, boundaries):
        yield from family()
