"""The native running sum and product, against `ref`."""

import itertools

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import dims


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint8"])
@pytest.mark.parametrize("kind", ["sum", "prod"])
def test_every_axis_and_direction_of_a_transposed_operand(kind, dtype):
    b = ops.GraphBuilder()
    x = b.transpose(b.input("x", dtype, (3, dims.symbol("n"), 5)), (2, 0, 1))
    ways = itertools.product(range(3), (False, True), (False, True))
    graph = b.finish([b.emit(ops.Cumulative(kind, *way), x) for way in ways])
    program, reference = nf.compile(graph), nf.compile(graph, "ref")
    for size in (0, 1, 7):
        feeds = {"x": np.random.default_rng(size).uniform(0.5, 3, (3, size, 5)).astype(dtype)}
        assert all(step.native for step in program.describe(feeds).steps)
        for actual, expected in zip(program.run(feeds).values(), reference.run(feeds).values(), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-3 if dtype == "float16" else 1e-6, strict=True)
