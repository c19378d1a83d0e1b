"""What a file holds: its ops, versions, names and buffers, and what its user is told."""

from dataclasses import replace

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.errors import OptionError
from netfold.exporters import ExportOptions
from netfold.exporters.tflite import write
from netfold.exporters.tflite.builtin import Builtin
from netfold.exporters.tflite.flatbuffer import ModelTables
from netfold.exporters.tflite.kernels import LITERT
from netfold.formats.tflite import TFLITE
from netfold.ir import TensorType, dims, dtypes, symbol
from netfold.ops.quant_params import QuantParams
from tests.ncnn.running import feeds_for, graph_of, random
from tests.tflite_export.running import SUFFIXES, check

litert = pytest.importorskip("ai_edge_litert.interpreter")
pytest.importorskip("onert")
pytestmark = pytest.mark.full


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    return tmp_path / f"m{request.param}"


@pytest.fixture
def lite(tmp_path):
    return tmp_path / "m.tflite"


def conv(b, x, outputs, taps=3, stride=1, padding=(1, 1), groups=1, dilation=1, activation=None):
    count = x.rank - 2
    op = ops.Conv((stride,) * count, (dilation,) * count, (padding,) * count, groups)
    y = b.emit(op, x, b.constant(random(outputs, x.shape[1] // groups, *[taps] * count) / 2))
    y = b.add(y, b.constant(random(outputs, *[1] * count)))
    return b.emit(activation, y) if activation else y


def network(b, x):
    y = conv(b, x, 8, activation=ops.Activation("relu"))
    z = conv(b, y, 8, groups=8, activation=ops.Activation("clip", (0, 6)))
    y = b.emit(ops.Activation("clip", (-1, 1)), b.add(y, conv(b, z, 8, 1, padding=(0, 0))))
    gate = b.pointwise("sigmoid", conv(b, b.reduce("mean", y, range(2, y.rank)), 8, 1, padding=(0, 0)))
    return conv(b, b.mul(y, gate), 5)


NETWORK = {"CONV_2D": 4, "DEPTHWISE_CONV_2D": 1, "ADD": 1, "MEAN": 1, "LOGISTIC": 1, "MUL": 1}


def tables(path):
    return TFLITE.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def test_a_network_is_fused_and_transposed_only_at_its_ports(path):
    assert check(graph_of(network, (2, 3, 7, 6)), path).ops == {**NETWORK, "TRANSPOSE": 2}


def test_dynamic_sizes_add_only_a_second_stage_of_the_mean(path):
    b = ops.GraphBuilder()
    x = b.input("x", np.float32, (dims.symbol("n"), 3, dims.symbol("h"), dims.symbol("w")))
    written = check(b.finish({"y": network(b, x)}), path, sizes={"n": 2, "h": 7, "w": 6})
    assert written.ops == {**NETWORK, "MEAN": 2, "TRANSPOSE": 2}


def test_one_spatial_axis_is_transposed_only_at_the_ends(path):
    assert check(graph_of(network, (2, 3, 9)), path).ops["TRANSPOSE"] == 2


def test_channels_last_moves_the_ends(path):
    written = check(graph_of(network, (2, 3, 7, 6)), path, channels_last=True)
    assert written.ops == NETWORK
    assert [port.layout for port in written.ports] == ["NHWC float32"] * 2
    assert written.notes[0] == "the input 'x0' is NHWC, where the source's is NCHW"


def test_ends_that_have_channels_last_stay(path):
    graph = graph_of(lambda b, x: b.transpose(network(b, b.transpose(x, (0, 3, 1, 2))), (0, 2, 3, 1)), (2, 7, 6, 3))
    written = check(graph, path, channels_last=True)
    assert written.ops == NETWORK
    assert [port.layout for port in written.ports] == ["unchanged float32"] * 2


@pytest.mark.parametrize(("size", "padding", "pads"), [(8, (0, 1), 0), (7, (1, 1), 0), (8, (1, 1), 1), (8, (0, 0), 0)])
def test_padding_is_implicit_where_it_fits(size, padding, pads, path):
    graph = graph_of(lambda b, x: conv(b, x, 4, stride=2, padding=padding), (1, 3, size, size + 2))
    assert check(graph, path).ops.get("PAD", 0) == pads


@pytest.mark.parametrize("seed", range(40))
def test_drawn_windows(seed, path):
    draw = np.random.default_rng(seed)
    strides, dilations, window = (tuple(draw.integers(1, most, 2).tolist()) for most in (4, 3, 4))
    padding = tuple(tuple(draw.integers(0, taps, 2).tolist()) for taps in window)
    groups, none = (1, 2, 4)[seed % 3], ((0, 0),) * 2

    def build(b, x):
        return (
            b.emit(ops.Conv(strides, dilations, padding, groups), x, b.constant(random(8, 4 // groups, *window))),
            b.emit(ops.ConvTranspose(strides, dilations, padding, groups), x, b.constant(random(4, 3, *window))),
            b.emit(ops.ConvTranspose(strides, (1, 1), padding), x, b.constant(random(4, 2, *window))),
            b.emit(ops.Pool(strides, (1, 1), padding, "max", window, none), x),
            b.emit(ops.Pool(strides, (1, 1), padding, "max", window, none), b.emit(ops.Activation("relu"), x)),
            b.emit(ops.Pool(strides, (1, 1), padding, "average", window, padding if seed % 2 else none), x),
        )

    check(graph_of(build, (2, 4, *draw.integers(5, 10, 2).tolist())), path)


@pytest.mark.parametrize("seed", range(12))
def test_more_axes_than_a_kernel_takes(seed, path):
    draw = np.random.default_rng(seed)
    shape = draw.integers(2, 4, 6 if path.suffix == ".circle" else 7).tolist()
    some = sorted(draw.choice(len(shape), 3, replace=False).tolist())

    def build(b, x, y):
        return (
            b.transpose(x, draw.permutation(x.rank).tolist()),
            b.sub(x, y),
            b.select(b.less(x, y), y, x),
            b.broadcast(y, shape),
            b.reduce("mean", x, some),
            b.slice_axis(x, some[1], 1, 2, -1),
            b.pad(x, [(int(axis in some), 0 if axis % 2 else 1) for axis in range(x.rank)], value=2),
            b.concat([x, b.pointwise("abs", x)], some[0]),
        )

    check(graph_of(build, shape, [1 if axis in some else size for axis, size in enumerate(shape)]), path)


def test_int64_division_is_exact(lite):
    draw, limits = np.random.default_rng(0), np.iinfo(np.int64)
    x, y = (draw.integers(limits.min, limits.max, 4000) >> draw.integers(0, 64, 4000) for _ in range(2))
    edges = np.array([limits.min, limits.max, -3, -2, -1, 0, 1, 2, 3])
    feeds = {"x0": np.concatenate([x, edges.repeat(9)]), "x1": np.concatenate([y, np.tile(edges, 9)])}
    check(graph_of(lambda b, x, y: b.div(x, y), [4081], [4081], dtype=np.int64), lite, feeds)


def test_native_activations_and_implicit_broadcasts(lite):
    def build(b, x, slope):
        kinds = (("gelu",), ("gelu_tanh",), ("hard_swish",), ("leaky_relu", (0.3,)), ("elu", (1.0,)))
        others = b.elementwise(ops.PRelu(), x, slope), b.emit(ops.Softmax((2,)), x)
        return [*(b.emit(ops.Activation(*kind), x) for kind in kinds), *others]

    counts = {"GELU": 2, "HARD_SWISH": 1, "LEAKY_RELU": 1, "ELU": 1, "PRELU": 1, "SOFTMAX": 1}
    assert check(graph_of(build, (2, 3, 5), (1, 3, 1)), lite).ops == counts


def doubled(mode, transform, rounding="round_prefer_floor"):
    op = ops.Resize((1, 4, 10, 12), ((1, 1), (1, 1), (2, 1), (2, 1)), mode, transform, rounding)
    return lambda b, x: b.emit(op, x)


@pytest.mark.parametrize(
    ("build", "kind", "version"),
    [
        (lambda b, x: conv(b, x, 4), "CONV_2D", 1),
        (lambda b, x: conv(b, x, 4, groups=2), "CONV_2D", 6),
        (lambda b, x: conv(b, x, 4, groups=4), "DEPTHWISE_CONV_2D", 1),
        (lambda b, x: conv(b, x, 4, groups=4, dilation=2), "DEPTHWISE_CONV_2D", 2),
        (lambda b, x: b.matmul(x, b.constant(random(6, 3))), "FULLY_CONNECTED", 5),
        (lambda b, x: b.broadcast(x, (3, 4, 5, 6)), "BROADCAST_TO", 2),
        (lambda b, x: b.transpose(b.reshape(x, (2, 2, 5, 2, 3)), (4, 3, 2, 1, 0)), "TRANSPOSE", 4),
        (doubled("linear", "half_pixel"), "RESIZE_BILINEAR", 3),
        (doubled("linear", "align_corners"), "RESIZE_BILINEAR", 1),
        (doubled("nearest", "asymmetric", "floor"), "RESIZE_NEAREST_NEIGHBOR", 1),
    ],
)
def test_op_versions(build, kind, version, lite):
    check(graph_of(build, (1, 4, 5, 6)), lite)
    assert [code.version for code in tables(lite).operatorCodes if TFLITE.op_name(code) == kind] == [version]


def test_the_signature_keeps_names_order_and_open_sizes(lite):
    b = ops.GraphBuilder()
    x, y = b.input("z é/'", np.float32, (symbol("n"), 3)), b.input("a:0", np.float32, (1, 3))
    total = b.add(x, y)
    check(b.finish({"sum": total, "again": total, "given": x}), lite, sizes={"n": 2})
    interpreter = litert.Interpreter(str(lite))
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    assert [each["name"] for each in inputs + outputs] == ["z é/'", "a:0", "sum", "again", "given"]
    assert inputs[0]["shape_signature"].tolist() == outputs[0]["shape_signature"].tolist() == [-1, 3]
    signature = {"inputs": ["a:0", "z é/'"], "outputs": ["again", "given", "sum"]}
    assert interpreter.get_signature_list() == {"serving_default": signature}


def test_buffers_are_aligned_and_shared_weights_are_stored_once(lite):
    graph = graph_of(lambda b, x: conv(b, b.pointwise("tanh", conv(b, x, 31)), 31), (1, 31, 4, 5))
    assert check(graph, lite).ops["CONV_2D"] == 2
    data = lite.read_bytes()
    assert len(data) < 1.2 * 31 * 31 * 9 * 4
    model, start = TFLITE.Model.GetRootAs(data, 0), np.frombuffer(data, np.uint8).ctypes.data
    offsets = [model.Buffers(at).DataAsNumpy().ctypes.data - start for at in range(1, model.BuffersLength())]
    assert len(offsets) > 2 and {offset % 16 for offset in offsets} == {0}


def test_fp16_halves_the_weights(lite):
    graph = graph_of(lambda b, x: conv(b, x, 64), (1, 16, 4, 5))
    assert check(graph, lite, tolerance=1e-2, fp16=True).ops["DEQUANTIZE"] == 1
    assert lite.stat().st_size < 0.6 * 64 * 16 * 9 * 4
    with pytest.raises(OptionError, match="onert cannot read float16"):
        write(graph, lite.with_suffix(".circle"), ExportOptions(fp16=True))


def test_a_tensor_can_carry_a_scale():
    op = Builtin("DEQUANTIZE", (), (TensorType(dtypes.FLOAT32, (3,)),))
    op = replace(op, quantization=(QuantParams.single(0.5, 3), None))
    data = ModelTables(graph_of(lambda b, x: b.emit(op, x), [3], dtype=np.int8), LITERT).serialise()
    run = litert.Interpreter(model_content=data).get_signature_runner()
    assert run(x0=np.array([-1, 3, 8], np.int8))["y0"].tolist() == [-2, 0, 2.5]


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_usage_lines_run(channels_last, path, monkeypatch):
    graph = graph_of(lambda b, x, gain: [b.mul(network(b, x), gain), b.add(gain, 1)], ("n", 3, 7, 6), ())
    written = write(graph, path, ExportOptions(channels_last=channels_last))
    monkeypatch.chdir(path.parent)
    names = {"feeds": {**feeds_for(graph, n=2), "x1": np.array(0.5, np.float32)}}
    exec("\n".join(written.usage), names)
    for name, array in nf.compile(graph, "ref").run(names["feeds"]).items():
        np.testing.assert_allclose(names["outputs"][name], array, 1e-4, 1e-4, strict=True)


def test_a_refusal_names_every_layer_and_writes_nothing(path):
    def build(b, x):
        b.origin = "first"
        x = b.emit(ops.Cumulative("prod", 0), x)
        b.origin = "second"
        x = b.emit(ops.Cumulative("prod", 1), x)
        b.origin = "third"
        return b.emit(ops.Determinant(), x)

    with pytest.raises(nf.UnsupportedError, match=r"cumulative_prod at 'first', 'second'.*\n  determinant at 'third'"):
        write(graph_of(build, (3, 3)), path, ExportOptions())
    assert not path.exists()
