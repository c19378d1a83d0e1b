"""What an exported ONNX file keeps, how simple it is, and when it must fail."""

from collections import Counter

import numpy as np
import onnx
import pytest

import netfold as nf
from netfold.exporters.assumptions import CHECK_LAYER
from netfold.ir import dims
from netfold.ops import GraphBuilder
from netfold.verification.peers import open_onnxruntime
from tests.api import models
from tests.cases import CASES
from tests.cases.building import assert_same, build, f32, i64, op, rand, single
from tests.export.running import in_onnx_runtime, on_ref


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.onnx"


def written(source, path, **options):
    nf.export(source, path, **options)
    return onnx.load(path)


def op_types(model):
    return [node.op_type for node in model.graph.node]


def test_the_interface_and_the_metadata_are_kept(path):
    text = """(float["batch size", 3] z, float[3] a, float[3] gain) => (float["batch size", 3] y, float[twice, 3] b)
              { y = Add(z, a) t = Mul(y, gain) b = Concat<axis=0>(t, z) }"""
    model = models.parse(text, gain=f32([1, 2, 3]))
    for node, name in zip(model.graph.node, ("shift", "scale", "join")):
        node.name = name
    model.doc_string, model.model_version, model.domain = "about", 7, "org.example"
    onnx.helper.set_model_props(model, {"labels": "cat\ndog"})
    result = written(model, path)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert result.graph.initializer == model.graph.initializer
    assert [node.name for node in result.graph.node] == ["shift", "scale", "join"]
    for field in ("metadata_props", "doc_string", "model_version", "domain", "opset_import"):
        assert getattr(result, field) == getattr(model, field)


@pytest.mark.parametrize(
    ("source", "asked", "expected"), [(11, None, 20), (15, None, 15), (29, None, 26), (15, 29, 29)]
)
def test_the_opset(source, asked, expected, path):
    assert (
        written(single("Relu", rand(0, 3), opset=source).model, path, opset=asked).opset_import[0].version == expected
    )


def test_an_op_raises_the_default_opset_but_not_a_chosen_one(path):
    graph = nf.load(single("CumProd", rand(0, 3), np.int64(0), opset=26).model, shapes={})
    assert written(graph, path, feeds={"x1": 0}).opset_import[0].version >= 26
    with pytest.raises(nf.UnsupportedError, match="needs opset 26 or later, but opset 17"):
        nf.export(graph, path, opset=17)


@pytest.mark.parametrize("opset", [12, 1000, "17", 17.0])
def test_a_bad_opset_is_refused(opset, path):
    with pytest.raises(nf.OptionError, match="from 13 to"):
        nf.export(models.dense(), path, opset=opset)


@pytest.mark.parametrize(
    ("name", "opset", "expected"),
    [
        ("traps/bn_shared_conv_weight", 13, ["Conv", "Conv"]),
        ("traps/pad_into_conv_with_own_pads", 13, ["Conv"]),
        ("traps/identity_transpose_into_gemm", 13, ["Gemm"]),
        ("traps/maxpool_ceil_window_in_padding", 13, ["MaxPool"]),
        ("traps/slice_view_into_norm", 17, ["Slice", "LayerNormalization"]),
        ("traps/resize_linear_align_corners", 13, ["Resize"]),
        ("traps/conv_add_row_is_not_bias", 13, ["Conv", "Add"]),
        ("traps/output_is_input", 13, ["Neg"]),
    ],
)
def test_layers_come_out_whole(name, opset, expected, path):
    assert op_types(written(CASES[name].model, path, opset=opset, check=False)) == expected


def test_a_composite_is_expanded_only_where_the_opset_lacks_it(path):
    gelu = single("Gelu", rand(0, 5)).model
    assert op_types(written(gelu, path, opset=20)) == ["Gelu"]
    assert "Erf" in op_types(written(gelu, path, opset=19))


def test_a_recurrent_layer_stays_one(path):
    weights = {"w": rand(1, 1, 16, 3), "r": rand(2, 1, 16, 4), "b": rand(3, 1, 32)}
    case = build([op("LSTM", "x w r b", "y h c", hidden_size=4)], {"x": rand(0, 6, 2, 3)}, weights, "y h c")
    assert op_types(written(case.model, path)) == ["LSTM"]


def test_a_shape_chain_becomes_a_constant(path):
    text = """(float[b, n, 6] x) => (float[b, n, 2, 3] y)
              { s = Shape<end=2>(x) shape = Concat<axis=0>(s, tail) y = Reshape(x, shape) }"""
    result = written(models.parse(text, tail=i64(2, 3)), path)
    assert "Concat" not in [node.op_type for node in result.graph.node if node.name != "size"]
    assert [0, 0, 2, 3] in [onnx.numpy_helper.to_array(tensor).tolist() for tensor in result.graph.initializer]


@pytest.mark.parametrize("opset", [13, 20])
def test_sizes_round_down_and_are_computed_once(opset, path):
    b, n, m = GraphBuilder(), dims.symbol("n"), dims.symbol("m")
    b.input("x", np.float32, (n, m))
    half = (n - m) // 2
    graph = b.finish(
        {"y": b.sizes([half, n // m, (n - 5) // (m - 2), dims.minimum(n, m), 3 * half - n]), "z": b.sizes(half)}
    )
    assert Counter(op_types(written(graph, path, opset=opset)))["Div"] == 3
    for shape in np.ndindex(7, 5):
        feeds = {"x": np.zeros(shape, np.float32)}
        assert_same(in_onnx_runtime(path, feeds), on_ref(graph, feeds))


@pytest.mark.parametrize("optimise", [False, True])
def test_a_broken_assumption_fails_rather_than_answers(optimise, path):
    """netfold takes n and m to be equal, so the length of the sum is folded to one of them."""
    model = models.parse("(float[n] a, float[m] b) => (int64[1] y) { total = Add(a, b) y = Shape(total) }")
    report = nf.export(model, path)
    assert any("n == m" in note or "m == n" in note for note in report.notes)
    run = open_onnxruntime(path, optimise=optimise).run
    assert run({"a": rand(0, 3), "b": rand(1, 3)})["y"].tolist() == [3]
    for lengths in ((1, 3), (3, 1)):
        with pytest.raises(nf.UnsupportedError, match=CHECK_LAYER):
            run({"a": rand(0, lengths[0]), "b": rand(1, lengths[1])})


def test_an_assumption_is_checked_although_a_later_op_needs_it_too(path):
    text = """(float[n] a, float[m] b) => (float[n] y, float[m] z, int64[1] size)
              { total = Add(a, b) of_a = Shape(a) y = Reshape(total, of_a) z = Neg(b) size = Shape(total) }"""
    nf.export(models.parse(text), path)
    with pytest.raises(nf.UnsupportedError, match=CHECK_LAYER):
        in_onnx_runtime(path, {"a": rand(0, 3), "b": rand(1, 1)})


@pytest.mark.parametrize("suffix", [".onnx", ".nf"])
def test_fp16_halves_the_weights(suffix, tmp_path):
    model = models.parse("(float[n, 128] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=rand(0, 128, 256))
    report = nf.export(model.SerializeToString(), tmp_path / f"out{suffix}", fp16=True)
    assert report.bytes_after < 0.52 * report.bytes_before
    assert 0 < report.error < 1e-3
    assert nf.load(report.files[0]).outputs[0].dtype == np.float32


def test_random_outputs_are_not_compared(path):
    model = models.parse("(float[n] x) => (float[n] noise, float[n] y) { noise = RandomNormalLike(x) y = Neg(x) }")
    check = nf.export(model, path).check
    assert [output.name for output in check.outputs] == ["y"]
    assert "'noise' depends on random numbers" in str(check)
