"""Which steps are primitives, so that a lost mapping is caught without a clock."""

import gc
import json
import subprocess
import sys
import weakref

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from netfold.targets.onednn.library import Library
from netfold.targets.onednn.primitives import Primitive
from tests.onednn.layers import BORDER, NONE, ONES, RELU, block, conv, graph_of, numbers, primitives

pytestmark = pytest.mark.full


def product(b, x):
    return b.emit(ops.MatMul(), x, b.constant(numbers(20, 24)))


def upsample(b, x):
    return b.emit(ops.ConvTranspose((2, 2), ONES, NONE), x, b.constant(numbers(32, 16, 2, 2)))


LAYERS = {
    "conv+add+add+relu": block,
    "conv": lambda b, x: b.emit(ops.Activation("clip", (0.0, 6.0)), conv(b, x, groups=32)),
    "conv_transpose+tanh": lambda b, x: b.pointwise("tanh", upsample(b, x)),
    "matmul+add+relu": lambda b, x: b.emit(RELU, b.add(product(b, x), b.constant(numbers(1, 1, 1, 24)))),
    "average_pool": lambda b, x: b.emit(ops.Pool(ONES, ONES, BORDER, "average", (3, 3), NONE), x),
    "reduce_mean": lambda b, x: b.reduce("mean", x, [3]),
    "softmax": lambda b, x: b.emit(ops.Softmax((3,)), x),
    "layer_norm": lambda b, x: b.emit(ops.LayerNorm((3,), 1e-5), x),
    "sigmoid": lambda b, x: b.pointwise("sigmoid", x),
    "mul+abs": lambda b, x: b.pointwise("abs", b.mul(x, b.constant(numbers(1, 1, 1, 20)))),
}


def check(program, graph, x):
    np.testing.assert_allclose(program(x), nf.compile(graph, "ref")(x), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("rows", [10, symbol("rows")], ids=str)
@pytest.mark.parametrize("label", LAYERS)
def test_a_layer_is_one_primitive(label, rows):
    graph, x = graph_of(LAYERS[label], (2, 32, rows, 20)), numbers(2, 32, 10, 20)
    program = nf.compile(graph, "onednn")
    assert primitives(program, {"x": x}) == [label]
    check(program, graph, x)


def test_nothing_is_reordered_between_convolutions():
    graph = graph_of(lambda b, x: conv(b, conv(b, conv(b, x))), (1, 32, 14, 12))
    steps = nf.compile(graph, "onednn").describe({"x": numbers(1, 32, 14, 12)}).steps
    assert [step.primitive.count("reorder") for step in steps if step.primitive] == [1, 0, 0]


def test_a_size_without_an_implementation_takes_a_generated_kernel():
    graph = graph_of(lambda b, x: b.emit(ops.MatMul(), b.transpose(x, (1, 0)), x), (symbol("depth"), 24))
    program = nf.compile(graph, "onednn")
    for depth in (5, 0, 7, 0):
        assert primitives(program, {"x": numbers(depth, 24)}) == (["matmul"] if depth else [])
        check(program, graph, numbers(depth, 24))


def test_a_dynamic_size_that_makes_a_sum_too_long_takes_a_generated_kernel():
    graph = graph_of(lambda b, x: b.reduce("mean", x, [1]), (2, symbol("length")))
    program = nf.compile(graph, "onednn")
    for length, expected in ((100, ["reduce_mean"]), (100_000, [])):
        assert primitives(program, {"x": numbers(2, length)}) == expected
        check(program, graph, numbers(2, length))


@pytest.fixture
def handles(monkeypatch):
    """A weak reference to each object that oneDNN makes."""
    made, create = [], Library.create

    def noting(*arguments, **keywords):
        handle = create(*arguments, **keywords)
        made.append(weakref.ref(handle))
        return handle

    monkeypatch.setattr(Library, "create", noting)
    return made


def test_compiling_creates_everything_and_it_goes_with_the_program(handles):
    program = nf.compile(graph_of(block, (1, 32, 14, 12)), "onednn")
    count = len(handles)
    program(numbers(1, 32, 14, 12))
    assert len(handles) == count
    assert any(handle() is not None for handle in handles)
    del program
    gc.collect()
    assert all(handle() is None for handle in handles)


def test_weights_are_reordered_once_for_all_batches(monkeypatch):
    addresses, pack = [], Primitive._pack
    monkeypatch.setattr(Primitive, "_pack", lambda *arguments: addresses.append(pack(*arguments)) or addresses[-1])
    program = nf.compile(graph_of(conv, (symbol("batch"), 32, 14, 12)), "onednn", threads=1)
    for batch in (2, 3, 2):
        program(numbers(batch, 32, 14, 12))
    assert len(addresses) == 3
    assert len(set(addresses)) == 1


def test_inspect_tells_primitives_from_generated_kernels(tmp_path):
    nf.export(graph_of(block, (1, 32, 14, 12)), tmp_path / "block.nf")
    command = [sys.executable, "-m", "netfold", "inspect", tmp_path / "block.nf", "--target", "onednn"]
    steps = json.loads(subprocess.check_output([*command, "--json"]))["plan"]["steps"]
    (name,) = (step["primitive"] for step in steps if step["primitive"])
    lines = [" ".join(line.split()) for line in subprocess.check_output(command, text=True).splitlines()]
    assert f"conv+add+add+relu primitive {name} 1" in lines
    assert "max_pool generated kernel 1" in lines
