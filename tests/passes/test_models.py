"""The models of the speed suite come out clean, with fixed and with dynamic sizes."""

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from netfold.ir.interpreter import interpret
from netfold.passes import optimise
from netfold.passes.specialise import fix_defaults
from netfold.runtime.feeds import bind_sizes
from tests.passes.drawing import labels

pytestmark = pytest.mark.full

PIECES = ("erf", "tanh", "sqrt", "pow", "div", "exp", "reduce_sum", "pad")
# The products that remain are gains of norms, gates and attention scales. None is a batch norm.
EXPECTED = {
    "resnet50": {"conv": 53, "relu": 49, "mul": 0},
    "mobilenetv2": {"conv": 52, "clip": 35, "mul": 0},
    "vit": {"gelu": 12, "layer_norm": 25, "mul": 25, "transpose": 49},
    "yolox": {"silu": 74, "mul": 0, "slice": 4},
    "ocr-det": {"gelu": 13, "mul": 13},
    "ocr-rec": {"gelu": 13, "silu": 5, "layer_norm": 5, "mul": 12},
    "minilm": {"gelu": 6, "layer_norm": 13, "softmax": 6, "mul": 20},
    "magika": {"gather": 1, "matmul": 1, "gelu_tanh": 1, "layer_norm": 2, "softmax": 1, "mul": 2},
}


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "as-exported"])
@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in zoo.SUITE])
def test_a_model_is_simplified_and_unchanged(name, fixed):
    feeds = zoo.SUITE[name].feeds()
    shapes = {key: array.shape for key, array in feeds.items()}
    graph = fix_defaults(nf.load(zoo.SUITE[name].path(), shapes=shapes if fixed else None))
    optimised = optimise(graph)

    counts, expected = labels(optimised), dict.fromkeys(PIECES, 0) | EXPECTED[name]
    assert {label: counts[label] for label in expected} == expected

    arrays = [feeds[value.name] for value in graph.inputs]
    sizes = bind_sizes(optimised.inputs, [array.shape for array in arrays], optimised.guards)
    for found, wanted in zip(interpret(optimised, arrays, sizes), interpret(graph, arrays, sizes)):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(), strict=True)
