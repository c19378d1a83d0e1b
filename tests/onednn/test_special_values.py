"""NaN, infinities, zeros and denormals mean on `onednn` what they mean on `ref`."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ops.activations import ACTIVATIONS
from tests.cpu.problem import ACTIVATIONS as UNARY
from tests.cpu.test_properties import assert_function, every_function, special_values
from tests.onednn.layers import BORDER, NONE, ONES, RELU, conv, graph_of, numbers, primitives

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
both_maths = pytest.mark.parametrize("fast_math", [True, False])


def check(graph, feeds, fast_math=True):
    program = nf.compile(graph, "onednn", fast_math=fast_math)
    expected = nf.compile(graph, "ref").run(feeds)
    for name, actual in program.run(feeds).items():
        np.testing.assert_allclose(actual, expected[name], 1e-5, 1e-6, strict=True)
    return primitives(program, feeds)


@both_maths
def test_every_function_on_every_pair(fast_math):
    graph, feeds = every_function("float32", None)
    actual = nf.compile(graph, "onednn", fast_math=fast_math).run(feeds)
    for name, exact in nf.compile(graph, "ref").run(feeds).items():
        assert_function(name, actual[name], exact)


def test_every_activation_is_tried():
    assert {op.function for op in UNARY} >= set(ACTIVATIONS)


@both_maths
@pytest.mark.parametrize("op", [*UNARY, *map(ops.Pointwise, ("exp", "log", "sqrt", "round"))], ids=lambda op: op.label)
def test_a_function_alone_and_as_a_post_op(op, fast_math):
    b, values = ops.GraphBuilder(), np.append(special_values("float32"), np.float32(-np.nan))[:, None]
    x, ones = b.input("x", "float32", values.shape), b.input("ones", "float32", (1, 40))
    graph = b.finish({"alone": b.emit(op, x), "after": b.emit(op, b.emit(ops.MatMul(), x, ones))})
    assert check(graph, {"x": values, "ones": np.ones((1, 40), np.float32)}, fast_math)


@pytest.mark.parametrize("function", ["add", "sub", "mul", "div", "max", "min"])
def test_a_binary_op_alone_and_as_a_post_op(function):
    b, values = ops.GraphBuilder(), special_values("float32")
    feeds = {"x": values[:, None], "ones": np.ones((1, len(values)), np.float32)}
    feeds["rows"], feeds["columns"] = np.meshgrid(values, values)
    x, ones, rows, columns = (b.input(name, "float32", array.shape) for name, array in feeds.items())
    lefts = {"alone": columns, "after": b.emit(ops.MatMul(), x, ones)}
    assert check(b.finish({name: b.pointwise(function, left, rows) for name, left in lefts.items()}), feeds, False)


def spoilt_rows(length):
    """NaN and each infinity at every place of a row, and rows of nothing else."""
    rows = numbers(3, length + 1, length)
    for part, value in zip(rows, (np.nan, np.inf, -np.inf)):
        np.fill_diagonal(part, value)
        part[-1] = value
    return rows.reshape(-1, length)


@pytest.mark.parametrize("length", [3, 70])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", ["softmax", "log_softmax", "layer_norm", "sum", "mean", "prod", "max", "min"])
def test_rows(kind, axis, length):
    whole = {"softmax": ops.Softmax, "log_softmax": ops.LogSoftmax, "layer_norm": lambda axes: ops.LayerNorm(axes, 0.1)}
    op, x = whole[kind]((axis,)) if kind in whole else ops.Reduce(kind, (axis,)), spoilt_rows(length)
    x = x if axis else x.T.copy()
    check(graph_of(lambda b, x: b.emit(op, x), x.shape), {"x": x})


def test_layer_norm_far_from_zero():
    x = (np.arange(128, dtype=np.float32) % 4 + 10_000).reshape(2, 64)
    assert check(graph_of(lambda b, x: b.emit(ops.LayerNorm((1,), 1e-5), x), x.shape), {"x": x}) == ["layer_norm"]


def spoilt_image():
    x = numbers(1, 32, 9, 11) / 4
    x[0, 1, 2, 3], x[0, 2, 6, 8], x[0, 3, 5:, :4] = np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize(("kind", "counted"), [("max", NONE), ("average", NONE), ("average", BORDER)])
@pytest.mark.parametrize("padding", [BORDER, ((1, 2), (1, 2))])
def test_pools(kind, counted, padding):
    x, op = spoilt_image(), ops.Pool((2, 2), ONES, padding, kind, (3, 3), counted)
    check(graph_of(lambda b, x: b.emit(op, x), x.shape), {"x": x})


@both_maths
@pytest.mark.parametrize("groups", [1, 32])
def test_relu_after_a_convolution_keeps_nan(groups, fast_math):
    x = spoilt_image()
    graph = graph_of(lambda b, x: b.emit(RELU, conv(b, x, groups)), x.shape)
    assert check(graph, {"x": x}, fast_math) == ["conv+relu"]
    y = nf.compile(graph, "onednn", fast_math=fast_math)(x)
    assert np.isnan(y).any()
    assert not np.signbit(y[y == 0]).any()


@pytest.mark.parametrize("threads", [1, 2])
def test_denormals_stay_on_every_thread(threads):
    x = np.full((300, 1000), 1e-40, np.float32)
    graph = graph_of(lambda b, x: b.mul(x, 2), x.shape)
    for fast_math in (True, False):
        program = nf.compile(graph, "onednn", threads=threads, fast_math=fast_math)
        assert primitives(program, {"x": x})
        np.testing.assert_array_equal(program(x), x + x)
