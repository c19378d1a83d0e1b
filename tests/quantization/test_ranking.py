"""The report, and `max_error`."""

import math

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.quantization.trials import output_error
from tests.quantization.models import chain, error, matrices, nodes, quantized, residual, samples


def with_a_fragile_layer():
    """dense1 has a row of huge weights for an input that is always 0, and so rounds its other rows away."""
    first, second, third, fourth = matrices(6, 9, 8, 7, 5)
    first[:, 0], second[0] = 0, 300
    return chain(first, second, third, fourth)


@pytest.mark.parametrize("mode", ["int8", "int8-weights"])
def test_the_layer_at_fault_is_ranked_first_and_kept_in_float(mode):
    graph = with_a_fragile_layer()
    feeds = samples(graph)
    _, report = quantized(graph, mode, calibration=feeds)
    assert report.layers[0].name == "dense1"
    assert min(report.error, report.layers[0].error) > 0.5 > 10 * report.layers[1].error
    result, report = quantized(graph, mode, calibration=iter(feeds), max_error=0.05)
    assert [layer.name for layer in report.layers if layer.kept] == ["dense1"]
    assert [node.origin for node in nodes(result, "matmul") if isinstance(node.inputs[1].op, ops.Constant)] == [
        "dense1"
    ]
    assert error(result, graph, feeds) <= 0.05


@pytest.mark.parametrize("mode", ["int8", "int8-weights", "fp16"])
def test_the_reported_error_is_true_and_half_of_it_can_be_met(mode):
    graph, feeds = residual(), samples(residual())
    result, report = quantized(graph, mode, calibration=feeds)
    assert report.error == pytest.approx(error(result, graph, feeds), rel=0.02)
    assert (report.samples, report.measured, len(report.layers)) == (8, 8, 4)
    assert (
        error(nf.quantize(graph, mode, calibration=feeds, max_error=report.error / 2), graph, feeds) < report.error / 2
    )


def test_the_report_says_when_no_layer_can_be_quantized():
    graph = with_a_fragile_layer()
    result, report = quantized(graph, "int8", calibration=samples(graph), max_error=0)
    assert (report.error, nodes(result, "dequantize")) == (0, [])
    assert "cannot be met" in str(report)


@pytest.mark.parametrize(
    ("actual", "expected", "wanted"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([3.0, 5.0, -np.inf, np.nan], [3.0, 4.0, -np.inf, np.nan], 0.2),
        ([3.0, np.nan], [3.0, 4.0], math.inf),
        ([1.0], [0.0], math.inf),
        ([3.0], [3.0, 4.0], 1),
        ([1, 2, 3, 9], [1, 2, 3, 4], 0.25),
        ([], [], 0),
    ],
)
def test_the_measure_of_error(actual, expected, wanted):
    assert output_error([(np.array(actual), np.array(expected))]) == pytest.approx(wanted)
