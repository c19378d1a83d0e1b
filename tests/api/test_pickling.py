"""Graphs and programs as pickles."""

import copy
import multiprocessing
import pickle

import numpy as np
import onnx
import pytest

import netfold as nf
from netfold import compilation, settings
from netfold.codegen.machine import current_machine, runnable_instruction_sets
from netfold.ir.text import format_graph
from tests.api import models

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 1
DENSE = np.maximum(X @ models.WEIGHTS, 0)
both_targets = pytest.mark.parametrize("target", ["cpu", "ref"])


def sent(item):
    return pickle.loads(pickle.dumps(item))


def chain(length):
    steps = " ".join(f"v{n + 1} = {'Sin' if n % 2 else 'Neg'}(v{n})" for n in range(length))
    return models.parse(f"(float[n] v0) => (float[n] v{length}) {{ {steps} }}")


@pytest.mark.parametrize("duplicate", [sent, copy.deepcopy])
def test_a_long_graph_is_copied_without_recursion(duplicate):
    graph = nf.load(chain(3000))
    twin = duplicate(graph)
    assert len(twin.nodes) == 3000 and twin.nodes[0] is not graph.nodes[0]
    assert format_graph(twin) == format_graph(graph)
    program = nf.compile(graph, "ref")
    np.testing.assert_array_equal(duplicate(program)(X[0]), program(X[0]))


@both_targets
def test_options_are_kept(target):
    program = sent(nf.compile(models.dense(), target, threads=3, fast_math=False))
    assert (program.target, program.options.threads, program.options.fast_math) == (target, 3, False)
    np.testing.assert_allclose(program(X), DENSE, rtol=1e-6)


def test_threads_that_nobody_chose_are_chosen_at_each_landing(monkeypatch):
    program = nf.compile(models.dense(), "ref")
    for cores in (5, 7):
        monkeypatch.setattr(compilation, "usable_cores", lambda cores=cores: cores)
        program = sent(program)
        assert program.options.threads == cores


def test_a_program_from_the_cache_needs_neither_its_file_nor_its_data(tmp_path):
    path = tmp_path / "dense.onnx"
    onnx.save(models.dense(), path, save_as_external_data=True, location="weights", size_threshold=0)
    nf.compile(path)
    data, late = pickle.dumps(nf.compile(path)), nf.compile(path)
    path.unlink()
    (tmp_path / "weights").unlink()
    assert str(tmp_path).encode() not in data and b"\x7fELF" not in data
    np.testing.assert_allclose(pickle.loads(data)(X), DENSE, rtol=1e-6)
    with pytest.raises(nf.NetfoldError, match="changed or gone"):
        pickle.dumps(late)


def test_a_second_landing_comes_from_the_cache_and_other_weights_do_not(monkeypatch):
    def model(weights):
        return models.parse("(float[n, 3] x) => (float[n, 400] y) { y = MatMul(x, w) }", w=weights)

    ones = np.ones((3, 400), np.float32)
    other = ones.copy()
    other[2, 200] = 5
    first, second = (pickle.dumps(nf.compile(model(weights))) for weights in (ones, other))
    pickle.loads(first)
    np.testing.assert_array_equal(pickle.loads(second)(X), X @ other)
    monkeypatch.setattr("netfold.runtime.program.Variant.of", lambda *_: pytest.fail("it was compiled again"))
    np.testing.assert_array_equal(pickle.loads(first)(X), X @ ones)


def test_weights_travel_once():
    weights = np.random.default_rng(0).random((300, 200), np.float32)
    for inputs in ("float[n, 300] x", "float[n, 300] x, float[300, 200] w"):
        graph = nf.load(models.parse(f"({inputs}) => (float[n, 200] y) {{ y = MatMul(x, w) }}", w=weights))
        assert len(pickle.dumps(graph)) < 1.1 * weights.nbytes


@both_targets
def test_a_size_of_one_still_broadcasts(target):
    model = models.parse("(float[n] a, float[m] b) => (float[k] y) { y = Add(a, b) }")
    program = sent(nf.compile(model, target))
    assert program.graph.guards
    np.testing.assert_array_equal(program(X[1], X[1, :1]), [4, 5, 6])


@both_targets
def test_defaults_can_still_be_overridden(target):
    text = "(float[2, 3] x, float[1] k, int64[2] to) => (float[a, b] y) { scaled = Mul(x, k) y = Reshape(scaled, to) }"
    program = sent(nf.compile(models.parse(text, k=np.float32([2]), to=np.array([3, 2])), target))
    np.testing.assert_array_equal(program(X), 2 * X.reshape(3, 2))
    np.testing.assert_array_equal(program.run({"x": X, "k": [3], "to": [1, 6]})["y"], 3 * X.reshape(1, 6))


@both_targets
def test_control_flow(target):
    text = """(float[2, 3] x, int64 turns, bool up) => (float[2, 3] y) {
        y = Loop(turns, , x) <body = turn (int64 i, bool go, float[2, 3] v) => (bool on, float[2, 3] next) {
            on = Identity(go)
            next = If(up) <then_branch = a () => (float[2, 3] p) { p = Add(v, x) },
                           else_branch = b () => (float[2, 3] q) { q = Sub(v, x) }>
        }>
    }"""
    program = sent(nf.compile(models.parse(text), target))
    np.testing.assert_array_equal(program(X, 3, True), 4 * X)
    np.testing.assert_array_equal(program(X, 3, False), -2 * X)


@both_targets
def test_a_remainder_that_has_already_run(target):
    text = "(float[2, 3] x, int64[k] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    program = nf.compile(models.parse(text), target)
    assert "onnx_remainder" in format_graph(program.graph)
    program(X, [0])
    np.testing.assert_array_equal(sent(program)(X, [1]), X.sum(1))


def run_at_the_far_end(program):
    return program(X), repr(current_machine())


def test_a_spawned_process_compiles_for_its_own_processor(monkeypatch, cache_folder):
    program, here = sent(nf.compile(models.dense())), repr(current_machine())
    entries = set(cache_folder.rglob("*"))
    others = [name for name in runnable_instruction_sets() if name == "sse4"]
    for name in others:
        monkeypatch.setenv(settings.INSTRUCTION_SET.variable, name)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result, there = pool.apply_async(run_at_the_far_end, (program,)).get(120)
    np.testing.assert_allclose(result, DENSE, rtol=1e-6)
    if others and len(runnable_instruction_sets()) > 1:
        assert there != here and set(cache_folder.rglob("*")) > entries
