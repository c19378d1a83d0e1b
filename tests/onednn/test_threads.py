"""One pool of threads does all the work, and a program survives sharing and fork."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netfold as nf
from netfold.ir import symbol
from netfold.targets.onednn.library import library
from tests.onednn.layers import block, graph_of, numbers

pytestmark = pytest.mark.full
SHAPE = (1, 32, 96, 80)  # enough for the generated kernel to be shared too


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_primitives_and_kernels_share_one_team(threads):
    program, x = nf.compile(graph_of(block, SHAPE), "onednn", threads=threads), numbers(*SHAPE)

    def started():
        before = set(os.listdir("/proc/self/task"))
        program(x)
        return len(set(os.listdir("/proc/self/task")) - before)

    with ThreadPoolExecutor(1) as caller:
        assert caller.submit(started).result() == threads - 1


def test_the_callers_team_size_is_put_back():
    with library().using(5):
        nf.compile(graph_of(block, SHAPE), "onednn", threads=2)(numbers(*SHAPE))
        assert library().functions.omp_get_max_threads() == 5


def test_threads_share_a_program():
    graph = graph_of(block, (1, 32, symbol("rows"), 20))
    program, reference = nf.compile(graph, "onednn", threads=2), nf.compile(graph, "ref")
    feeds = [numbers(1, 32, rows, 20) for rows in range(4, 24)] * 3  # more sizes than plans are kept
    with ThreadPoolExecutor(4) as callers:
        for x, y in zip(feeds, callers.map(program, feeds)):
            np.testing.assert_allclose(y, reference(x), 1e-4, 1e-4)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_and_compiles():
    graph, x = graph_of(block, SHAPE), numbers(*SHAPE)
    program = nf.compile(graph, "onednn", threads=2)
    expected = program(x)

    def work():
        for inherited_or_new in (program, nf.compile(graph, "onednn", threads=2)):
            np.testing.assert_allclose(inherited_or_new(x), expected, 1e-4, 1e-4)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
