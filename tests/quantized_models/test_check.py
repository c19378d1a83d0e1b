"""The check of quantized models passes other rounding, and fails other numbers."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import netfold as nf
from netfold.exporters import nf as nf_exporter
from netfold.verification.agreement import compare_results
from netfold.verification.peers import open_onnxruntime
from tests.cases.building import build, f32, op, rand, single
from tests.quantized_models.making import convolutional, samples, statically_quantized


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return onnx.load(statically_quantized(convolutional(), tmp_path_factory.mktemp("check") / "model.onnx"))


def changed(model, name, change):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    (tensor,) = (tensor for tensor in copy.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(array), array.dtype), name))
    return copy


def verdict(model, other, **keywords):
    feeds = samples(model, 1)[0]
    actual, expected = open_onnxruntime(other).run(feeds), open_onnxruntime(model, optimise=False).run(feeds)
    (comparison,) = compare_results(nf.load(model), feeds, actual, expected, **keywords)
    return comparison


def test_other_rounding_passes_and_is_described(model):
    nudged = changed(model, "x_scale", lambda scale: scale * 1.02)
    comparison = verdict(model, nudged)
    assert comparison.ok and comparison.error > 1e-3
    assert "steps on average" in str(comparison) and "rounding explains" in str(comparison)
    assert not verdict(model, nudged, tolerance=1e-4).ok
    assert "after quantized layers" in str(nf.verify(model, "ref"))
    assert "after quantized layers" not in str(nf.verify(model, "ref", tolerance=0.1))


@pytest.mark.parametrize("requantized", [False, True])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        pytest.param("w3_scale", lambda scale: scale * 1.25, id="scale"),
        pytest.param("w1_scale", lambda scale: scale[::-1], id="order of scales"),
        pytest.param("w3_zero_point", lambda zero: zero + 1, id="zero point"),
        pytest.param("w3_quantized", lambda codes: codes.swapaxes(2, 3), id="axis"),
        pytest.param("b2_quantized", np.zeros_like, id="bias"),
        pytest.param("b4_quantized", lambda bias: bias * (np.arange(200) != bias.argmax()), id="one bias"),
    ],
)
def test_a_fault_fails(model, name, change, requantized):
    assert not verdict(model, changed(model, name, change), requantized=requantized).ok


def test_only_a_requantized_file_may_hide_a_fault_of_less_than_a_step(model):
    wrong = changed(model, "w3_scale", lambda scale: scale * 1.1)
    assert not verdict(model, wrong).ok
    assert verdict(model, wrong, requantized=True).ok


def _one_layer():
    nodes = [op("QuantizeLinear", "x scale zero", "codes"), op("Neg", "x", "float")]
    case = build(nodes, {"x": rand(0, 40, 9)}, {"scale": f32(0.05), "zero": np.uint8(128)}, "codes float")
    graph = nf.load(case.model)
    return graph, case.feeds, nf.compile(graph, "ref").run(case.feeds)


def test_a_zero_point_that_is_off_by_one_fails_but_a_few_ties_do_not():
    graph, feeds, expected = _one_layer()
    ties = np.uint8(rand(1, 40, 9) > 1)
    assert compare_results(graph, feeds, expected | {"codes": expected["codes"] + ties}, expected)[0].ok
    assert not compare_results(graph, feeds, expected | {"codes": expected["codes"] + 1}, expected)[0].ok


def test_a_tolerance_applies_to_the_numbers_that_integers_stand_for():
    graph, feeds, expected = _one_layer()
    actual, share = expected | {"codes": expected["codes"] + 1}, 1 / np.abs(expected["codes"] - 128.0).max()
    assert compare_results(graph, feeds, actual, expected, 1.01 * share)[0].ok
    assert not compare_results(graph, feeds, actual, expected, 0.99 * share)[0].ok


@pytest.mark.parametrize("change", [lambda x: x * f32(1.001), lambda x: x * f32(np.nan), lambda x: x[1:]])
def test_an_output_that_no_rounding_reaches_keeps_the_float_rule(change):
    graph, feeds, expected = _one_layer()
    assert not compare_results(graph, feeds, expected | {"float": change(expected["float"])}, expected)[1].ok


@pytest.mark.full
def test_a_stand_in_is_run_in_place_of_the_file(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    from netfold.exporters import ExportOptions, tflite

    write, source = nf_exporter.write, single("Relu", rand(0, 3, 5)).model

    def export_with(twin):
        stand_in = partial(tflite.write, nf.load(twin), options=ExportOptions())
        monkeypatch.setattr(nf_exporter, "write", lambda graph, path: replace(write(graph, path), stand_in=stand_in))
        return nf.export(source, tmp_path / "out.nf")

    assert "out.tflite in LiteRT" in (report := str(export_with(source))) and "out.nf itself was not run" in report
    assert [path.name for path in tmp_path.iterdir()] == ["out.nf"]
    with pytest.raises(nf.CompileError, match="MISMATCH"):
        export_with(single("Abs", rand(0, 3, 5)).model)


def test_a_wrong_file_is_not_written(model, tmp_path, monkeypatch):
    write, wrong = nf_exporter.write, nf.load(changed(model, "b2_quantized", np.zeros_like))
    monkeypatch.setattr(nf_exporter, "write", lambda graph, path: replace(write(wrong, path), requantized=True))
    with pytest.raises(nf.CompileError, match="rounding explains"):
        nf.export(model, tmp_path / "out.nf")
    assert not list(tmp_path.iterdir())
