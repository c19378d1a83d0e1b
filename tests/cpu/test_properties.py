"""`cpu` against `ref` on seeded random problems, at every vector width that this machine runs."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.codegen.machine import runnable_instruction_sets
from netfold.ir import symbol
from netfold.ir.text import format_graph
from netfold.ir.verifier import verify_graph
from netfold.ops.pointwise import FUNCTIONS
from netfold.verification.comparison import compare_outputs
from tests.cpu.families import DTYPES, FAMILIES, NATIVE
from tests.cpu.moves import moved
from tests.cpu.problem import Problem

# Correctly rounded, so that every bit but a NaN's must agree.
EXACT = {"add", "sub", "mul", "div", "sqrt", "neg", "abs", "floor", "ceil", "trunc", "round", "rem", "select"}


def quick_cut(items, count):
    return [*items[:count], *(pytest.param(item, marks=pytest.mark.full) for item in items[count:])]


@pytest.mark.parametrize("seed", quick_cut(range(12), 3))
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_random_problem(family, seed, instruction_set):
    # Each vector width meets other problems, and every four turns cover fixed and dynamic sizes, small and large.
    turn = seed + runnable_instruction_sets().index(instruction_set)
    problem = Problem(f"{family.__name__} {seed} {instruction_set}", symbolic=turn % 2 == 1, large=turn % 4 >= 2)
    core = family(problem)
    results = [moved(problem, problem.epilogue(core))] + [core] * problem.chance(0.2)
    graph, runs = problem.finish(results)
    verify_graph(graph)
    print(format_graph(graph), problem.bindings)

    threads = 2 if problem.chance(0.8 if problem.large else 0.3) else 1
    program, reference = nf.compile(graph, "cpu", threads=threads), nf.compile(graph, "ref")
    for feeds in runs:
        untouched = {name: array.copy() for name, array in feeds.items()}
        comparisons = compare_outputs(program.run(feeds), reference.run(untouched))
        assert [str(comparison) for comparison in comparisons if not comparison.ok] == []
        np.testing.assert_equal(feeds, untouched)
        if family in NATIVE:
            assert [step for step in program.describe(feeds).steps if not step.native] == []


def special_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, limits.tiny, 1e-4, 0.5, 1, 1.5, 2, 2.5, 3.7, 20, 87, 200, 300.5, 2**31, 2**63, limits.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    numbers = {limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, limits.max}
    return np.array(sorted(number for number in numbers if number >= limits.min), dtype)


def run_both(graph, feeds, fast_math):
    return nf.compile(graph, "cpu", threads=1, fast_math=fast_math).run(feeds), nf.compile(graph, "ref").run(feeds)


def every_function(dtype, rows):
    """A graph and its feeds. `rows` names the one size that is free, if any is."""
    b, values = ops.GraphBuilder(), special_values(dtype)
    x, y = b.input("x", dtype, (symbol(rows) if rows else len(values), 1)), b.input("y", dtype, values.shape)
    kind = x.dtype.kind.replace("u", "i")
    operands = {1: [y], 2: [x, y], 3: [b.pointwise("equal", x, y), x, y]}
    outputs = {name: b.pointwise(name, *operands[row.arity]) for name, row in FUNCTIONS.items() if kind in row.kinds}
    return b.finish(outputs), {"x": values[:, None], "y": values}


def assert_function(name, actual, wanted):
    if wanted.dtype.kind != "f" or name in EXACT:
        np.testing.assert_array_equal(actual, wanted, name, strict=True)
        assert ((np.signbit(actual) == np.signbit(wanted)) | np.isnan(wanted)).all(), name
    else:
        step = np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(actual, wanted, 16 * step, 2 * step, err_msg=name, strict=True)


def every_cast(dtype):
    b, values = ops.GraphBuilder(), np.resize(special_values(dtype), 71)
    x = b.input("x", dtype, values.shape)
    return b.finish({other: b.cast(x, other) for other in DTYPES}), {"x": values}


@pytest.mark.parametrize("fast_math", [True, False])
@pytest.mark.parametrize("dtype", quick_cut(DTYPES, 1))
def test_every_function_on_every_pair_of_special_values(dtype, fast_math, instruction_set):
    actual, expected = run_both(*every_function(dtype, "rows"), fast_math)
    for name, exact in expected.items():
        assert_function(name, actual[name], exact)


@pytest.mark.parametrize("fast_math", [True, False])
@pytest.mark.parametrize("dtype", quick_cut(DTYPES, 1))
def test_every_cast_of_special_values(dtype, fast_math, instruction_set):
    actual, expected = run_both(*every_cast(dtype), fast_math)
    for name, wanted in expected.items():
        np.testing.assert_array_equal(actual[name], wanted, name, strict=True)


@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63)])
def test_an_index_out_of_range_is_refused_and_the_program_still_works(index):
    b, table = ops.GraphBuilder(), np.arange(15, dtype=np.float32).reshape(5, 3)
    rows = b.gather(b.constant(table), b.input("indices", np.int64, (2,)), 0)
    program = nf.compile(b.finish({"rows": rows}), "cpu", threads=1)
    with pytest.raises(nf.InputError, match="out of range"):
        program(np.array([0, index]))
    np.testing.assert_array_equal(program(np.array([4, -5])), table[[4, 0]])
