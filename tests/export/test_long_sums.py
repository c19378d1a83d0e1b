"""Sums of millions of terms are right in every format's own runtime."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from netfold.passes.long_sums import in_stages
from tests.api import models
from tests.cases.building import rand

SIDE = 2048
FORMATS = [".onnx", *(pytest.param(suffix, marks=pytest.mark.full) for suffix in (".param", ".tflite", ".circle"))]


def gram(b, x):
    pixels = b.reshape(x, (1, 2, x.shape[2] * x.shape[3]))
    return b.matmul(pixels, b.transpose(pixels, (0, 2, 1)))


def whole_pool(b, x):
    return b.emit(ops.Pool((1, 1), (1, 1), ((0, 0),) * 2, "average", x.shape[2:], ((0, 0),) * 2), x)


SUMS = {
    "mean": (lambda b, x: b.reduce("mean", x, [2, 3]), (1, 2, SIDE, SIDE)),
    "sum of a prime count": (lambda b, x: b.reduce("sum", x, [1]), (1, 2_000_003)),
    "mean of columns": (lambda b, x: b.reduce("mean", x, [1]), (1, 1_000_000, 3)),
    "instance norm": (lambda b, x: b.emit(ops.LayerNorm((2, 3), 1e-5), x), (1, 2, SIDE, SIDE)),
    "gram": (gram, (1, 2, 1080, 1920)),
    "pool": (whole_pool, (1, 1, 1024, 1024)),
    "running sum": (lambda b, x: b.emit(ops.Cumulative("sum", 1), x), (1, 120_000)),
}


def graph_of(name, dynamic):
    (build, shape), b = SUMS[name], ops.GraphBuilder()
    sizes = [symbol(f"s{axis}", 1) if dynamic and size > 3 else size for axis, size in enumerate(shape)]
    return b.finish({"y": build(b, b.input("x", np.float32, sizes))})


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("name", "dynamic"), [(name, free) for name in SUMS for free in {False, name != "pool"}])
def test_a_long_sum_is_written_in_stages(name, dynamic, suffix, tmp_path):
    feeds = {"x": 100.1 + rand(0, *SUMS[name][1]) * (10 if name == "instance norm" else 0.01)}
    if (name, suffix) == ("running sum", ".circle"):
        with pytest.raises(nf.UnsupportedError, match="CUMSUM"):
            nf.export(graph_of(name, dynamic), tmp_path / "m.circle")
    else:
        report = nf.export(graph_of(name, dynamic), tmp_path / f"m{suffix}", feeds=feeds)
        assert report.error < (2e-6 if name == "running sum" else 1e-4) and "drift" not in str(report)


def test_a_source_whose_own_runtime_drifts_is_still_converted(tmp_path):
    model = models.parse(f"(float[1, 1, {SIDE}, {SIDE}] x) => (float y) {{ y = ReduceMean<keepdims=0>(x) }}")
    feeds = {"x": np.full((1, 1, SIDE, SIDE), 100, np.float32)}
    assert nf.export(model, tmp_path / "m.onnx", feeds=feeds).verdict == "passed"
    assert nf.verify(model, feeds=feeds).ok and nf.compile(tmp_path / "m.onnx")(feeds["x"]) == 100


@pytest.mark.parametrize("length", [0, 1, 64, 4097])
@pytest.mark.parametrize(
    "op", [ops.Reduce("mean", (1,)), *(ops.Cumulative("sum", 1, *flags) for flags in np.ndindex(2, 2))]
)
def test_stages_keep_the_meaning_at_any_length(op, length):
    b, x = ops.GraphBuilder(), rand(0, 2, length, 3)
    graph = b.finish({"y": b.emit(op, b.input("x", np.float32, (2, symbol("length"), 3)))})
    staged = in_stages(graph)
    assert len(staged.nodes) > 1
    np.testing.assert_allclose(nf.compile(staged, "ref")(x), nf.compile(graph, "ref")(x), atol=1e-4)
