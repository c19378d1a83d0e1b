"""Quantized patterns in the real LiteRT and onert, held to `ref` within one step."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.exporters import ExportOptions
from netfold.exporters.tflite import write
from netfold.ir import dims, dtypes
from tests.ncnn.running import graph_of, random
from tests.tflite_export.running import SUFFIXES, check, run_file

litert = pytest.importorskip("ai_edge_litert.interpreter")
pytest.importorskip("onert")
pytestmark = [pytest.mark.full, pytest.mark.parametrize("suffix", SUFFIXES)]

GRID, OTHER, PROBABILITIES = (0.03, -7), (0.05, 11), (1 / 256, -128)
IMAGE, ONES, NONE = (2, 4, 7, 6), (1, 1), ((0, 0), (0, 0))
AROUND = ((1, 1), (1, 1))


def parameters(b, grid, dtype):
    return b.constant(grid[0], np.float32), b.constant(grid[1] + 128 * (dtype == np.uint8), dtype)


def q(b, x, grid=OTHER, dtype=np.int8):
    return b.emit(ops.Quantize(), x, *parameters(b, grid, dtype))


def dq(b, x, grid=GRID):
    return b.emit(ops.Dequantize(), x, *parameters(b, grid, x.dtype))


def weights(b, *shape, axis=0, zero=0, dtype=np.int8):
    generator = np.random.default_rng(shape)
    count = () if axis is None else shape[axis]
    scales = generator.uniform(1, 3, count) / 400 / np.prod(shape) ** 0.25
    array = generator.integers(-127, 128, shape) + 128 * (dtype == np.uint8)
    parts = b.constant(array, dtype), b.constant(scales, np.float32), b.constant(np.full(count, zero), dtype)
    return b.emit(ops.Dequantize(axis or 0), *parts)


def conv(b, x, outputs=6, groups=1, strides=ONES, bias=1.0, **options):
    kernel = weights(b, outputs, x.shape[1] // groups, 3, 3, **options)
    y = b.emit(ops.Conv(strides, ONES, AROUND, groups), x, kernel)
    return b.add(y, b.constant(random(outputs, 1, 1) * bias))


def deconv(b, x, taps, padding):
    y = b.emit(ops.ConvTranspose((2, 2), ONES, padding, 1), x, weights(b, 4, 5, taps, taps, axis=1))
    return act(b, b.add(y, b.constant(random(5, 1, 1))), "relu")


def dense(b, x, **options):
    return b.add(b.emit(ops.MatMul(), x, weights(b, x.shape[-1], 9, **{"axis": 1, **options})), b.constant(random(9)))


def act(b, x, function, *parameters):
    return b.emit(ops.Activation(function, parameters), x)


def pool(b, x, kind, padding=NONE):
    return b.emit(ops.Pool(kind=kind, window=(3, 3), strides=(2, 2), dilations=ONES, padding=padding, counted=NONE), x)


def resize(b, x, mode):
    shape, scales = (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]), ((1, 1), (1, 1), (2, 1), (2, 1))
    return b.emit(ops.Resize(shape=shape, scales=scales, mode=mode, transform="half_pixel"), x)


def other(b, x):
    """A second tensor, on another grid."""
    return dq(b, q(b, act(b, x, "relu"), (0.015, -128)), (0.015, -128))


# The float ops between Dequantize and Quantize, the result's grid, and the int8 op that TFLite must have for them.
PATTERNS = {
    "conv": (conv, OTHER, "CONV_2D"),
    "conv_relu6": (lambda b, x: act(b, conv(b, x, strides=(2, 2)), "clip", 0.0, 6.0), OTHER, "CONV_2D"),
    "conv_clip": (lambda b, x: act(b, conv(b, x), "clip", -0.5, 2.0), OTHER, "CONV_2D"),
    "conv_per_tensor": (lambda b, x: conv(b, x, axis=None), OTHER, "CONV_2D"),
    "conv_one_channel": (lambda b, x: conv(b, x, 1), OTHER, "CONV_2D"),
    "conv_uint8_weights": (lambda b, x: conv(b, x, zero=128, dtype=np.uint8), OTHER, "CONV_2D"),
    "grouped": (lambda b, x: act(b, conv(b, x, groups=2), "relu"), OTHER, "CONV_2D"),
    "depthwise": (lambda b, x: conv(b, x, 4, 4), OTHER, "DEPTHWISE_CONV_2D"),
    "depthwise_doubling": (lambda b, x: conv(b, x, 8, 4, (2, 1)), OTHER, "DEPTHWISE_CONV_2D"),
    "transposed": (lambda b, x: deconv(b, x, 4, AROUND), OTHER, "TRANSPOSE_CONV"),
    "transposed_cropped": (lambda b, x: deconv(b, x, 3, ((1, 0), (1, 0))), OTHER, "TRANSPOSE_CONV"),
    "dense": (lambda b, x: act(b, dense(b, x), "relu"), OTHER, "FULLY_CONNECTED"),
    "dense_per_tensor": (lambda b, x: dense(b, b.reshape(x, (2, 168)), axis=None), OTHER, "FULLY_CONNECTED"),
    "product": (lambda b, x: b.emit(ops.MatMul(), x, b.transpose(other(b, x), (0, 1, 3, 2))), (0.2, 3), "BATCH_MATMUL"),
    "add": (lambda b, x: act(b, b.add(x, other(b, x)), "relu"), OTHER, "ADD"),
    "add_constant": (lambda b, x: b.add(x, b.constant(random(6))), OTHER, "ADD"),
    "sub": (lambda b, x: b.sub(other(b, x), x), OTHER, "SUB"),
    "mul": (lambda b, x: b.mul(x, other(b, x)), OTHER, "MUL"),
    "mul_number": (lambda b, x: b.mul(x, -1.37), OTHER, "MUL"),
    "max_pool": (lambda b, x: pool(b, x, "max", AROUND), GRID, "MAX_POOL_2D"),
    "max_pool_rescaled": (lambda b, x: pool(b, x, "max"), OTHER, "MAX_POOL_2D"),
    "average_pool": (lambda b, x: pool(b, x, "average"), GRID, "AVERAGE_POOL_2D"),
    "average_on_a_finer_grid": (lambda b, x: pool(b, x, "average"), (0.008, 0), "DEPTHWISE_CONV_2D"),
    "mean": (lambda b, x: b.reduce("mean", x, (2, 3)), (0.01, 5), "MEAN"),
    "concat": (lambda b, x: b.concat([x, other(b, x), b.constant(random(2, 1, 7, 6))], 1), OTHER, "CONCATENATION"),
    "pad": (lambda b, x: b.pad(x, (*NONE, (1, 2), (0, 3))), GRID, "PAD"),
    "pad_value": (lambda b, x: b.pad(x, (*NONE, (1, 2), (0, 3)), value=1.5), GRID, "PADV2"),
    "mirror": (lambda b, x: b.pad(x, (*NONE, (1, 2), (0, 3)), "reflect"), GRID, "MIRROR_PAD"),
    "reshape": (lambda b, x: b.reshape(x, (8, 42)), GRID, "RESHAPE"),
    "transpose": (lambda b, x: b.transpose(x, (0, 3, 2, 1)), GRID, "TRANSPOSE"),
    "slice": (lambda b, x: b.slice_axis(x, 2, 1, 3), GRID, "SLICE"),
    "strided_slice": (lambda b, x: b.slice_axis(x, 2, 1, 3, 2), OTHER, "STRIDED_SLICE"),
    "nearest": (lambda b, x: resize(b, x, "nearest"), GRID, "RESIZE_NEAREST_NEIGHBOR"),
    "bilinear": (lambda b, x: resize(b, x, "linear"), GRID, "RESIZE_BILINEAR"),
    "softmax": (lambda b, x: b.emit(ops.Softmax((3,)), x), PROBABILITIES, "SOFTMAX"),
    "sigmoid": (lambda b, x: b.pointwise("sigmoid", x), PROBABILITIES, "LOGISTIC"),
    "tanh": (lambda b, x: b.pointwise("tanh", x), (1 / 128, 0), "TANH"),
    "hard_swish": (lambda b, x: act(b, x, "hard_swish"), (0.02, -100), "HARD_SWISH"),
    "leaky_relu": (lambda b, x: act(b, x, "leaky_relu", 0.1), (0.02, -100), "LEAKY_RELU"),
}
# No int8 kernel gives these answers.
IN_FLOAT = {
    "asymmetric_weights": (lambda b, x: conv(b, x, zero=9), OTHER, "CONV_2D"),
    "scales_by_input": (lambda b, x: conv(b, x, axis=1), OTHER, "CONV_2D"),
    "huge_bias": (lambda b, x: conv(b, x, bias=1e6), (2e4, 0), "CONV_2D"),
    "softmax_on_its_own_grid": (lambda b, x: b.emit(ops.Softmax((3,)), x), (0.003, -128), "SOFTMAX"),
    "fine_constant": (lambda b, x: b.add(x, b.constant(random(7, 6) * 40)), OTHER, "ADD"),
}


def within_a_step(graph, path, step=1, **sizes):
    """What was written, and whether the format's own runtime ran it."""
    generator, feeds = np.random.default_rng(0), {}
    for x in graph.inputs:
        shape = [dims.evaluate(size, sizes) for size in x.shape]
        is_float = dtypes.is_float(x.dtype)
        feeds[x.name] = random(*shape) if is_float else generator.integers(0, 256, shape).astype(x.dtype)
    written = write(graph, path, ExportOptions())
    if written.stand_in:
        assert any("onert cannot run" in note for note in written.notes)
        written.stand_in(path := path.with_suffix(".tflite"))
    (found,) = run_file(path, written.ports, [feeds])
    for name, array in nf.compile(graph, "ref").run(feeds).items():
        assert (found[name].shape, found[name].dtype) == (array.shape, array.dtype)
        assert len(np.unique(array)) > 4
        assert np.abs(found[name].astype(float) - array).max() <= step * 1.001
    return written


def float_layers(written):
    return "".join(note.partition(": ")[2] for note in written.notes if "stay in float" in note)


def pattern(build, grid, shape=IMAGE, dtype=np.int8):
    return graph_of(lambda b, x: q(b, build(b, dq(b, x)), grid, dtype), shape, dtype=dtype)


@pytest.mark.parametrize("name", PATTERNS)
def test_an_int8_op(name, suffix, tmp_path):
    build, grid, kind = PATTERNS[name]
    written = within_a_step(pattern(build, grid), tmp_path / f"m{suffix}")
    if suffix == ".tflite":
        assert kind in written.ops and "DEQUANTIZE" not in written.ops and not float_layers(written), written.ops


@pytest.mark.parametrize("name", IN_FLOAT)
def test_a_layer_stays_in_float(name, suffix, tmp_path):
    build, grid, kind = IN_FLOAT[name]
    assert float_layers(within_a_step(pattern(build, grid), tmp_path / f"m{suffix}")) == f"1 {kind}"


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_ends_keep_their_type_and_grid(dtype, suffix, tmp_path):
    written = within_a_step(pattern(conv, OTHER, ("n", 4, "h", 6), dtype), tmp_path / f"m{suffix}", n=3, h=5)
    assert written.ops.get("QUANTIZE", 0) == 2 * (dtype == np.uint8) and not float_layers(written)
    if written.stand_in or suffix == ".tflite":
        interpreter = litert.Interpreter(str(tmp_path / "m.tflite"))
        for (end,), (scale, zero) in zip(
            (interpreter.get_input_details(), interpreter.get_output_details()), (GRID, OTHER)
        ):
            assert (end["dtype"], end["quantization"]) == (dtype, (np.float32(scale), zero + 128 * (dtype == np.uint8)))


@pytest.mark.parametrize("name", ["conv", "depthwise", "add", "mul", "average_pool", "pad", "softmax", "bilinear"])
def test_float_ends_run_in_the_formats_own_runtime(name, suffix, tmp_path):
    build, grid, _ = PATTERNS[name]
    build = (lambda b, x: getattr(b, name)(x, x)) if name in ("add", "mul") else build
    graph = graph_of(lambda b, x: dq(b, q(b, build(b, dq(b, q(b, x, GRID))), grid), grid), IMAGE)
    assert within_a_step(graph, tmp_path / f"m{suffix}", grid[0]).stand_in is None


def test_moves_on_the_integers(suffix, tmp_path):
    def build(b, x):
        padded = b.pad(q(b, conv(b, dq(b, x))), (*NONE, *AROUND), value=40)
        joined = b.concat([padded, b.constant(random(2, 1, 9, 8) * 20, np.int8)], 1)
        moved = b.transpose(pool(b, joined, "max", AROUND), (0, 2, 3, 1))
        return moved, moved, padded

    written = within_a_step(graph_of(build, IMAGE, dtype=np.int8), tmp_path / f"m{suffix}")
    assert not {"QUANTIZE", "DEQUANTIZE", "CAST"} & set(written.ops)


def test_integers_with_two_meanings(suffix, tmp_path):
    def build(b, x):
        integers = q(b, x, GRID)
        return b.add(dq(b, integers, GRID), dq(b, integers, OTHER))

    check(graph_of(build, IMAGE), tmp_path / f"m{suffix}")


def test_layers_with_equal_biases_keep_their_own_scales(suffix, tmp_path):
    graph = graph_of(
        lambda b, x: [q(b, conv(b, dq(b, x), bias=0, axis=axis)) for axis in (0, None)], IMAGE, dtype=np.int8
    )
    assert within_a_step(graph, tmp_path / f"m{suffix}").ops["CONV_2D"] == 2


def in_blocks(b, rows, columns):
    generator, blocks = np.random.default_rng(1), (-(-rows // 32), columns)
    array, zeros = (b.constant(generator.integers(0, 16, shape), np.uint8) for shape in ((rows, columns), blocks))
    return b.emit(ops.Dequantize(0, 32), array, b.constant(random(*blocks) / 50), zeros)


def uneven_zeros(b, rows, columns):
    array, scales, _ = weights(b, rows, columns, axis=1).operands
    return b.emit(ops.Dequantize(1), array, scales, b.constant(np.arange(columns) % 9, np.int8))


# Each has 40,000 weights, or a few more.
WEIGHT_ONLY = {
    "conv": (lambda b, x: conv(b, x, 70), (1, 64, 5, 4)),
    "asymmetric": (lambda b, x: conv(b, x, 70, zero=9), (1, 64, 5, 4)),
    "per_tensor": (lambda b, x: conv(b, x, 70, axis=None, zero=100, dtype=np.uint8), (1, 64, 5, 4)),
    "grouped": (lambda b, x: conv(b, conv(b, x, 140, 2), 140, 140), (1, 64, 5, 4)),
    "dense": (lambda b, x: b.emit(ops.MatMul(), x, weights(b, 250, 160, axis=1)), (2, 3, 250)),
    "uneven_zeros": (lambda b, x: b.emit(ops.MatMul(), x, uneven_zeros(b, 250, 160)), (3, 250)),
    "blocks": (lambda b, x: b.emit(ops.MatMul(), x, in_blocks(b, 250, 160)), (3, 250)),
    "table": (lambda b, x: b.gather(weights(b, 250, 160), b.cast(b.mul(x, 30), dtypes.INT32), 0), (2, 5)),
    "table_per_tensor": (lambda b, x: b.gather(weights(b, 250, 160, axis=None), b.cast(x, dtypes.INT32), 0), (2, 5)),
}


@pytest.mark.parametrize("name", WEIGHT_ONLY)
def test_int8_weights_stay_small_and_exact(name, suffix, tmp_path):
    path = tmp_path / f"m{suffix}"
    written = check(graph_of(*WEIGHT_ONLY[name]), path)
    assert written.stand_in is None and not float_layers(written) and path.stat().st_size < 60_000


def test_float16_weights_stay_small_where_the_runtime_reads_them(suffix, tmp_path):
    path, array = tmp_path / f"m{suffix}", random(250, 160).astype(np.float16)
    check(graph_of(lambda b, x: b.emit(ops.MatMul(), x, b.cast(b.constant(array), x.dtype)), (3, 250)), path)
    assert (path.stat().st_size < 1.1 * array.nbytes) == (suffix == ".tflite")
