"""ONNX's own node cases, through the backend interface and with their own tolerances.

Generating them takes seconds, so that happens in a fixture and not during collection, and a test runs a share of them.
"""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from netfold.compat import onnx_backend
from tests.conformance.failures import FAILURES

pytestmark = pytest.mark.full

SHARES = 16
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
COUNTED_TYPES = {TensorProto.DataType.Value(name) for name in ("BOOL", "FLOAT16", "FLOAT", "DOUBLE", *INTEGERS)}
UNCOUNTED_OPS = ("Random", "Bernoulli", "Multinomial", "ImageDecoder", "TfIdfVectorizer")


def is_counted(case):
    graph = case.model.graph
    return (
        all(value.type.tensor_type.elem_type in COUNTED_TYPES for value in (*graph.input, *graph.output))
        and all(node.domain in ("", "ai.onnx") and not node.op_type.startswith(UNCOUNTED_OPS) for node in graph.node)
        and "training" not in case.name
    )


@pytest.fixture(scope="session")
def counted():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in collect_testcases() if is_counted(case)}


def check(case, target):
    prepared = onnx_backend.prepare(case.model, target=target, threads=1)
    for inputs, outputs in case.data_sets:
        for result, output in zip(prepared.run(inputs), outputs, strict=True):
            expected = numpy_helper.to_array(output) if isinstance(output, TensorProto) else np.asarray(output)
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("target", FAILURES)
def test_the_cases_pass(counted, target, share):
    """Neighbours by name stay together, since they use the same kernels."""
    names, problems = sorted(counted.keys() - FAILURES[target].keys()), []
    for name in np.array_split(names, SHARES)[share]:
        try:
            check(counted[name], target)
        except Exception as error:
            problems.append(f"{name}: {type(error).__name__}: {error}")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        pytest.param(target, name, marks=pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
        for target, failures in FAILURES.items()
        for name, reason in failures.items()
    ],
)
def test_the_known_failures(counted, target, name):
    check(counted[name], target)


def test_at_least_98_percent_pass_on_cpu(counted):
    assert len(counted) >= 1845
    assert len(FAILURES["cpu"]) <= 0.02 * len(counted)
