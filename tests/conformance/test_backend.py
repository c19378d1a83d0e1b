"""ONNX's backend interface, and the errors of layers whose indices or counts are fed."""

import numpy as np
import pytest
from onnx import numpy_helper

import netfold as nf
from netfold.compat import onnx_backend
from tests.cases.building import build, f32, i64, op, rand, single

X, Y = rand(0, 2, 3), rand(1, 2, 3)
MODEL = build([op("Sub", "x y", "less"), op("Add", "x y", "a/sum")], {"x": X, "y": Y}, {}, "less a/sum").model


@pytest.mark.parametrize("inputs", [[X, Y], (X, numpy_helper.from_array(Y)), {"y": Y, "x": X}])
def test_results_are_indexed_by_place_and_by_name(inputs):
    results = onnx_backend.prepare(MODEL, "CPU", target="ref", rtol=1e-3).run(inputs)
    np.testing.assert_array_equal(results[0], X - Y)
    np.testing.assert_array_equal(results["a/sum"], X + Y)


def test_the_target_is_cpu_unless_another_is_named():
    assert onnx_backend.prepare(MODEL).program.target == "cpu"
    assert onnx_backend.prepare(MODEL, target="ref").program.target == "ref"


def test_one_array_is_one_input():
    (result,) = onnx_backend.run_model(single("Neg", X).model, X, target="ref")
    np.testing.assert_array_equal(result, -X)


def test_a_node_runs_with_absent_and_repeated_inputs_in_any_opset():
    def run(node, inputs, **options):
        return onnx_backend.run_node(node, inputs, target="ref", **options)[0]

    np.testing.assert_array_equal(run(op("Clip", "x _ top", "y"), [X, f32(0)]), np.minimum(X, 0))
    np.testing.assert_array_equal(run(op("Mul", "x x", "y"), [X, X]), X * X)
    np.testing.assert_array_equal(run(op("Clip", "x", "y", min=0.0), [X], opset_version=6), np.maximum(X, 0))


def test_only_the_cpu_device_and_importable_models_are_offered():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:0")
    assert onnx_backend.is_compatible(MODEL) and not onnx_backend.is_compatible(MODEL, "CUDA")
    assert not onnx_backend.is_compatible(single("NoSuchOp", X).model)
    with pytest.raises(nf.OptionError, match="CUDA"):
        onnx_backend.prepare(MODEL, "CUDA")


def test_a_wrong_number_of_inputs_is_named():
    with pytest.raises(nf.InputError, match=r"2 input\(s\) \(x, y\), but was given 1"):
        onnx_backend.run_model(MODEL, [X], target="ref")


BAD_INDICES = {  # most would be in range as offsets into the flattened data
    "GatherElements": single("GatherElements", X, np.int64([[3]]), axis=1),
    "GatherND": single("GatherND", X, np.int64([[0, 4]])),
    "ScatterElements": single("ScatterElements", X, np.int64([[-4]]), f32([[1]]), axis=1),
    "ScatterND": single("ScatterND", X, np.int64([[0, 3]]), f32([1])),
    "Compress": single("Compress", X, np.array([False, False, True]), axis=0),
    "ReverseSequence": single("ReverseSequence", X, i64(1, 3, 1)),
    "TensorScatter": single("TensorScatter", X, Y[:, :2], i64(2, 0), axis=1, opset=24),
    "TopK": single("TopK", X, i64(4), outputs=2),
}


@pytest.mark.parametrize("target", ["ref", "cpu"])
@pytest.mark.parametrize("kind", BAD_INDICES)
def test_a_bad_index_names_its_layer(kind, target):
    case = BAD_INDICES[kind]
    prepared = onnx_backend.prepare(case.model, target=target)
    with pytest.raises(nf.InputError, match=kind):
        prepared.run(case.feeds)
