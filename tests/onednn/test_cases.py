"""`onednn` against `ref`, on the shared op cases and on seeded random problems."""

import numpy as np
import pytest

import netfold as nf
from netfold.ir.text import format_graph
from netfold.verification.comparison import compare_outputs
from tests.cases import CASES
from tests.cases.building import assert_same
from tests.cpu import test_accuracy as accuracy
from tests.cpu.families import FAMILIES, NATIVE
from tests.cpu.moves import moved
from tests.cpu.problem import Problem
from tests.onnx.test_cases import GROWTHS, STRETCHABLE, both_sizings, results, sized

pytestmark = pytest.mark.full


@pytest.mark.rotates
@both_sizings
@pytest.mark.parametrize("name", CASES)
def test_the_same_results(name, sizing):
    case = sized(name, sizing)
    graph = nf.load(case.model)
    assert_same(
        results(nf.compile(graph, "onednn", threads=1), case.feeds), results(nf.compile(graph, "ref"), case.feeds)
    )


@pytest.mark.rotates
@pytest.mark.parametrize("name", STRETCHABLE)
def test_other_sizes(name):
    case = CASES[name].stretchable()
    program, reference = nf.compile(case.model, "onednn", threads=1), nf.compile(case.model, "ref")
    for feeds in map(case.stretched_feeds, GROWTHS):
        assert_same(results(program, feeds), results(reference, feeds))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_random_problem(family, seed):
    problem = Problem(f"{family.__name__} {seed} onednn", symbolic=seed % 2 == 1, large=seed % 4 >= 2)
    core = family(problem)
    graph, runs = problem.finish([moved(problem, problem.epilogue(core))] + [core] * problem.chance(0.2))
    print(format_graph(graph), problem.bindings)
    program, reference = nf.compile(graph, "onednn", threads=1 + problem.chance(0.6)), nf.compile(graph, "ref")
    for feeds in runs:
        untouched = {name: array.copy() for name, array in feeds.items()}
        comparisons = compare_outputs(program.run(feeds), reference.run(untouched))
        steps = program.describe(feeds).steps
        assert [str(comparison) for comparison in comparisons if not comparison.ok] == [], steps
        np.testing.assert_equal(feeds, untouched)
        assert family not in NATIVE or all(step.native for step in steps)


@pytest.mark.parametrize("name", accuracy.HALF_CASES)
def test_16_bit_floats_are_rounded_once(name):
    accuracy.test_16_bit_floats_are_rounded_once(name, np.float16, "onednn")


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_sums(dynamic):
    accuracy.test_a_gram_matrix_over_a_large_image(19, dynamic, "onednn")
    accuracy.test_windows_of_many_cells("onednn")
