"""Every kernel in every element type. 16-bit floats round where `ref` rounds, and int64 is exact."""

import ml_dtypes
import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import dtypes, symbol

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
QUICK = (np.float16, ml_dtypes.bfloat16, np.int64)


def draw(random, dtype, *shape):
    """Floats are small multiples of 1/4, whose sums are exact in any order. Integers take their whole range."""
    if dtype in FLOATS:
        return (random.integers(-8, 9, shape) / 4).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    "dtype", [pytest.param(dtype, marks=() if dtype in QUICK else pytest.mark.full) for dtype in FLOATS + INTEGERS]
)
def test_every_kernel(dtype, instruction_set):
    random, b = np.random.default_rng(0), ops.GraphBuilder()
    x, window = b.input("x", dtype, (2, 19, symbol("height"), 7)), ((1, 2), (1, 1), ((1, 0), (1, 2)))

    def constant(*shape):
        return b.constant(draw(random, dtype, *shape))

    outputs = {
        "conv": b.add(b.emit(ops.Conv(*window), x, constant(21, 19, 2, 3)), constant(21, 1, 1)),
        "depthwise": b.emit(ops.Conv(*window, 19), x, constant(19, 1, 3, 3)),
        "transposed": b.emit(ops.ConvTranspose(*window), x, constant(19, 3, 2, 3)),
        "matmul": b.matmul(x, b.transpose(x, (0, 1, 3, 2))),
        "pool": b.emit(ops.Pool(*window, "max", (2, 3), ((0, 0), (0, 0))), x),
        "chain": b.sub(b.mul(b.div(constant(7), x), x), 3),
        "pad": b.pad(b.pad(x, [(0, 0), (1, 0), (0, 2), (-1, 1)], value=5), [(0, 0), (0, 0), (2, 1), (0, 3)], "reflect"),
        **{f"{kind} {axis}": b.reduce(kind, x, [axis]) for kind in ("sum", "max", "min") for axis in (1, 3)},
    }
    if dtypes.is_integer(x.dtype):
        outputs["mean"] = b.reduce("mean", x, [2, 3])
    graph, feeds = b.finish(outputs), {"x": draw(random, dtype, 2, 19, 5, 7)}
    program = nf.compile(graph, threads=1)
    assert all(step.native for step in program.describe(feeds).steps)
    actual, expected = program.run(feeds), nf.compile(graph, "ref").run(feeds)
    for name, wanted in expected.items():
        assert actual[name].dtype == wanted.dtype
        exact = np.float64 if dtype in FLOATS else dtype
        np.testing.assert_array_equal(actual[name].astype(exact), wanted.astype(exact), name)
