"""The form of a quantized graph, which kernels and exporters match."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from tests.quantization.models import chain, error, grid, grids, matrices, nodes, quantized, residual, samples


@pytest.fixture(scope="module")
def small():
    return nf.quantize(residual(), "int8", calibration=samples(residual(), 32))


@pytest.mark.parametrize(("mode", "limit"), [("int8", 0.03), ("int8-weights", 0.02), ("fp16", 1e-3)])
def test_each_mode_is_close_and_leaves_its_source_alone(mode, limit):
    graph = residual()
    before = [(node, node.inputs) for node in graph.nodes]
    result = nf.quantize(graph, mode, calibration=samples(graph, 32))
    assert 1e-6 < error(result, graph, samples(graph, seed=1)) < limit
    assert repr(result).split(", ")[:-1] == repr(graph).split(", ")[:-1]
    assert before == [(node, node.inputs) for node in graph.nodes]


def test_weights_are_int8_for_each_output_channel(small):
    for layer, axis in [*((node, 0) for node in nodes(small, "conv")), (nodes(small, "matmul")[0], 1)]:
        assert layer.inputs[1].op == ops.Dequantize(axis)
        elements, scales, zeros = (value.op.tensor.array for value in layer.inputs[1].operands)
        assert (elements.dtype, scales.dtype, zeros.any()) == (np.int8, np.float32, False)
        assert (np.abs(np.moveaxis(elements, axis, 0).reshape(len(scales), -1).astype(int)).max(1) == 127).all()


def test_int8_is_kept_between_layers_and_ends_at_the_last(small):
    rounded = [node.inputs[0].op and node.inputs[0].op.label for node in nodes(small, "quantize")]
    assert rounded == [None, "relu", "max_pool", "add", "relu", "add", "concat", "reduce_mean", "reshape"]
    assert nodes(small, "softmax")[0].inputs[0].op == ops.MatMul()
    assert all(node.inputs[0].op.label == "add" for node in nodes(small, "relu"))


@pytest.mark.parametrize("label", ["max_pool", "concat"])
def test_moves_share_their_grid(small, label):
    (move,) = nodes(small, label)
    (rounding,) = small.readers()[move.output]
    assert {grid(value.node) for value in move.inputs} == {grid(rounding)}


def test_a_range_includes_zero_and_a_symmetric_one_has_no_zero_point():
    graph, feeds = chain(*matrices(3, 5)), {"x": [[2, 3, 4], [5.1, 2, 2]]}
    assert grids(nf.quantize(graph, "int8", calibration=feeds)) == [(pytest.approx(0.02), -128)]
    assert grids(nf.quantize(graph, "int8", calibration=feeds, symmetric=True)) == [(pytest.approx(5.1 / 127), 0)]


def test_masks_and_what_feeds_a_softmax_stay_float():
    b, (first, second) = ops.GraphBuilder(), matrices(4, 6, 3)
    x, mask = b.input("x", np.float32, (2, 4)), b.input("mask", np.float32, (2, 6))
    scores = b.emit(ops.Softmax((1,)), b.add(b.matmul(x, b.constant(first, np.float32)), mask))
    graph = b.finish({"y": b.matmul(scores, b.constant(second, np.float32))})
    result = nf.quantize(graph, "int8", calibration=samples(graph))
    assert [node.inputs[0] for node in nodes(result, "quantize")] == [x, nodes(result, "softmax")[0].output]


@pytest.mark.parametrize("mode", ["int8-weights", "fp16"])
def test_a_table_and_its_transpose_stay_one_array(mode):
    b, table = ops.GraphBuilder(), np.float32(matrices(50, 12)[0])
    rows = b.gather(b.constant(table), b.input("ids", np.int64, (3,)), 0)
    graph = b.finish({"y": b.matmul(b.emit(ops.Softmax((1,)), rows), b.transpose(b.constant(table), (1, 0)))})
    result, report = quantized(graph, mode)
    weights = nodes(result, "gather")[0].inputs[0], nodes(result, "matmul")[0].inputs[1]
    assert np.shares_memory(*(value.operands[0].op.tensor.array for value in weights))
    assert (report.bytes_before, report.bytes_after) == (2400, 1200 if mode == "fp16" else 850)
    assert error(result, graph, [{"ids": [49, 0, 7]}]) < 0.02


def test_sizes_stay_dynamic_and_a_second_quantization_changes_nothing():
    graph = residual(symbol("batch"))
    feeds = [samples(residual(batch), 1)[0] for batch in (1, 5, 3)]
    result = nf.quantize(graph, "int8", calibration=feeds)
    assert error(result, graph, feeds) < 0.03
    assert error(nf.quantize(result, "int8", calibration=feeds), result, feeds) < 1e-6


def test_a_bias_fits_int32_even_in_a_dead_channel():
    (matrix,), bias = matrices(5, 3), np.array([1, -2, 3])
    graph = chain(matrix * [1, 1e-20, 0], bias=bias)
    result = nf.quantize(graph, "int8", calibration=samples(graph))
    scales = nodes(result, "matmul")[0].inputs[1].operands[1].op.tensor.array
    assert (np.abs(bias) / (scales * grids(result)[0][0]) < 2**31).all()
    assert error(result, graph, samples(graph)) < 0.01


@pytest.mark.parametrize(
    ("mode", "factor", "reason"),
    [("fp16", 1e6, "overflows float16"), ("fp16", 1e-7, "underflow"), ("int8-weights", np.inf, "not all finite")],
)
def test_weights_that_do_not_fit_stay_float32(mode, factor, reason):
    first, second = matrices(4, 6, 3)
    result, report = quantized(chain(first, second * factor), mode)
    assert [isinstance(node.inputs[1].op, ops.Constant) for node in nodes(result, "matmul")] == [False, True]
    assert [(layer.name, reason in layer.kept) for layer in report.layers] == [("dense0", False), ("dense1", True)]
    assert reason in str(report)


def test_weights_in_a_branch_are_narrowed():
    b = ops.GraphBuilder()
    branches = (chain(matrix) for matrix in (matrices(4, 6)[0], -matrices(4, 6)[0]))
    (y,) = b.emit_all(ops.If(*branches), b.input("flag", bool, ()), b.input("x", np.float32, (2, 4)))
    graph = b.finish({"y": y})
    result, report = quantized(graph, "int8-weights")
    assert (
        1e-4 < error(result, graph, [{"flag": flag, **samples(chain(np.eye(4)))[0]} for flag in (True, False)]) < 0.02
    )
    assert report.bytes_after < report.bytes_before
    assert "branches" in str(report)


def test_biases_take_back_the_shift_of_rounded_weights():
    """Each group has one weight so large, for an input of 0, that the others round to 0."""
    b, weights = ops.GraphBuilder(), np.float32([1000, 1, 2]) * np.float32([1, 2, -1, 3, 1, -2])[:, None]
    layer = ops.Conv((1,), (1,), ((0, 0),), groups=2)
    y = b.emit(layer, b.input("x", np.float32, (1, 6, 5)), b.constant(weights[..., None]))
    graph = b.finish({"y": b.add(y, b.constant(0.5, np.float32))})
    feeds = [{"x": np.broadcast_to(np.float32([0, 1, 2, 0, 3, 5])[:, None], (1, 6, 5))}]
    assert error(nf.quantize(graph, "int8-weights"), graph, feeds) > 0.9
    half_a_step = 0.5 * (1000 / 127) * (5 / 255)  # to which the bias is rounded, where the result is about 5
    assert error(nf.quantize(graph, "int8", calibration=feeds), graph, feeds) < half_a_step / 5
