"""Branches, loops and sizes that depend on data: the host runs them, between native segments."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import TensorType, symbol
from netfold.ir.verifier import verify_graph

WEIGHTS = np.random.default_rng(0).standard_normal((4, 4), np.float32)
ROWS = np.random.default_rng(1).standard_normal((3, 4), np.float32)


@pytest.fixture(params=["ref", "cpu"])
def compiled(request):
    def compile(b, *results):
        graph = b.finish({str(index): value for index, value in enumerate(results)})
        verify_graph(graph)
        return nf.compile(graph, request.param, threads=1)

    return compile


def test_a_branch_is_guarded_only_when_it_is_taken(compiled):
    b = ops.GraphBuilder()
    flag, x = b.input("flag", bool, ()), b.input("x", np.float32, (symbol("n"), 4))
    then, otherwise = b.nested(), b.nested()
    product = then.matmul(then.input("x", x.dtype, x.shape), then.constant(WEIGHTS))
    inner = otherwise.input("x", x.dtype, x.shape)
    shifted = otherwise.sub(inner, otherwise.slice_axis(inner, 0, 2, 1))
    y = b.emit(ops.If(then.finish({"y": product}), otherwise.finish({"y": shifted})), flag, b.add(x, 1))
    program = compiled(b, b.mul(y, x))
    np.testing.assert_allclose(program(True, ROWS[:1]), (ROWS[:1] + 1) @ WEIGHTS * ROWS[:1], 1e-5)
    np.testing.assert_allclose(program(False, ROWS), (ROWS - ROWS[2]) * ROWS, atol=1e-6)
    with pytest.raises(nf.InputError, match="slice must stay inside"):
        program(False, ROWS[:1])
    if program.target == "cpu":
        steps = program.describe({"flag": True, "x": ROWS}).steps
        assert [(step.kernel, step.native) for step in steps] == [("add", True), ("matmul", True), ("mul", True)]


@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_a_loop_grows_stacks_and_stops_early(compiled, count):
    b = ops.GraphBuilder()
    most, x = b.input("count", np.int64, ()), b.input("x", np.float32, (3, 4))
    body = b.nested()
    index, grown = body.input("index", np.int64, ()), body.input("grown", x.dtype, (body.fresh_symbol("rows"), 4))
    row = body.matmul(body.gather(body.input("x", x.dtype, x.shape), index, 0), body.constant(WEIGHTS))
    given = {"flag": body.less(index, 2), "grown": body.concat([grown, body.unsqueeze(row, [0])], 0), "row": row}
    rows, turns = b.fresh_symbol("rows"), b.fresh_symbol("turns")
    types = (TensorType(x.dtype, (rows, 4)), TensorType(x.dtype, (turns, 4)))
    whole, stacked = b.emit_all(ops.Loop(body.finish(given), 1, types, (rows, turns)), most, b.constant(True), x, x)
    actual = compiled(b, b.mul(whole, 2), stacked, b.sizes([rows, turns]))(count, ROWS)
    products = (ROWS @ WEIGHTS)[:count]
    for result, expected in zip(
        actual, [np.concatenate([ROWS, products]) * 2, products, [3 + len(products), len(products)]]
    ):
        np.testing.assert_allclose(result, expected, 1e-5, 1e-6)


def test_a_size_that_is_read_from_data_is_bound_and_guarded(compiled):
    b = ops.GraphBuilder()
    lengths, x = b.input("lengths", np.int64, (2,)), b.input("x", np.float32, (3, 4))
    longest = b.fresh_symbol("longest")
    b.emit(ops.ReadSizes((longest,)), b.reduce("max", lengths, [0]))
    program = compiled(b, b.add(b.slice_axis(x, 1, 0, longest), b.cast(b.iota(longest), np.float32)))
    for length in (0, 1, 4):
        np.testing.assert_array_equal(program([length, 0], ROWS), ROWS[:, :length] + np.arange(length, dtype="f4"))
    for length, problem in ((5, "slice must stay inside"), (-1, "needs a size from 0")):
        with pytest.raises(nf.InputError, match=problem):
            program([length, -2], ROWS)
