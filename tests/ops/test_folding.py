import numpy as np
import pytest

from netfold import ops
from netfold.ir import dims, symbol
from netfold.ops.constants import compact_constant, constant_array, scalar_constant, size_array
from tests.ops.running import run, run_graph

n, m = symbol("n"), symbol("m", 1)


def test_constants_fold_to_one_node():
    b = ops.GraphBuilder()
    result = b.reduce("sum", b.transpose(b.add(b.constant([[1, 2], [3, 4]]), 10), (1, 0)), [1], keep_axes=False)
    assert len(b.finish({"y": result}).nodes) == 1
    assert constant_array(result).tolist() == [24, 26]


def test_a_broadcast_constant_stays_small_through_elementwise_ops():
    b = ops.GraphBuilder()
    result = b.mul(b.full((n, 1000, 3), 2, np.dtype(np.float32)), b.constant([1, 2, 3], np.float32))
    assert result.shape == (n, 1000, 3)
    assert compact_constant(result).tolist() == [[[2, 4, 6]]]
    assert scalar_constant(result) is None
    assert scalar_constant(b.add(b.full((n,), 2, result.dtype), 1)) == 3


def test_folding_never_inflates_a_constant():
    b = ops.GraphBuilder()
    assert isinstance(b.cast(b.constant(np.ones(10_000, np.int8)), np.float32).op, ops.Cast)
    assert isinstance(b.add(b.constant(np.ones((200, 1))), b.constant(np.ones(200))).op, ops.Pointwise)
    assert isinstance(b.iota(1_000_000).op, ops.Iota)
    assert isinstance(b.cast(b.constant(np.ones(10_000)), np.float32).op, ops.Constant)


def test_a_bad_constant_index_is_left_for_run_time():
    b = ops.GraphBuilder()
    assert isinstance(b.gather(b.constant([1, 2]), b.constant(2), 0).op, ops.Gather)
    assert isinstance(b.gather(b.sizes([n, 2]), b.constant(2), 0).op, ops.Gather)


def test_a_move_that_moves_nothing_emits_nothing():
    b = ops.GraphBuilder()
    x = b.input("x", np.float32, (n, 3))
    same = [b.reshape(x, x.shape), b.transpose(x, (0, 1)), b.broadcast(x, x.shape), b.slice_axis(x, 0, 0, n)]
    same += [b.pad(x, [(0, 0)] * 2), b.concat([x], 0), b.cast(x, np.float32), b.reduce("sum", x, [])]
    assert set(same) == {x}


def test_a_shape_computation_folds_to_sizes():
    b = ops.GraphBuilder()
    shape = b.sizes([n, m, 12])
    first = b.unsqueeze(b.gather(shape, b.constant(-3), 0), [0])
    rest = b.reduce("prod", b.slice_axis(shape, 0, 1, 2), [0])
    assert size_array(b.concat([first, b.div(rest, 4), b.constant([4])], 0)).tolist() == [n, 3 * m, 4]


def test_a_comparison_of_sizes_folds_only_when_it_is_decided():
    b = ops.GraphBuilder()
    shape = b.sizes([n, -1])
    assert size_array(b.select(b.pointwise("equal", shape, -1), 1, shape)).tolist() == [n, 1]
    assert isinstance(b.less(shape, 5).op, ops.Pointwise)


def test_narrowing_a_size_is_guarded():
    b = ops.GraphBuilder()
    assert size_array(b.cast(b.sizes([n * m]), np.int32)).tolist() == [n * m]
    assert [guard.holds({"n": 2**16, "m": 2**16}) for guard in b.guards] == [False]


def test_narrowing_a_negative_size_is_guarded():
    b = ops.GraphBuilder()
    b.cast(b.sizes([-n * m]), np.int32)
    assert not all(guard.holds({"n": 2**17, "m": 2**17}) for guard in b.guards)


@pytest.mark.parametrize("seed", range(60))
def test_folded_sizes_agree_with_the_same_ops_at_run_time(seed):
    elements = [n, m, n - 5, 3]

    def build(b, sizes):
        random, values = (
            np.random.default_rng(seed),
            [sizes, b.constant([2, -3, 0, 1]), b.slice_axis(sizes, 0, 3, 4, -1)],
        )
        for _ in range(3):
            function = random.choice(["neg", "abs", "add", "sub", "mul", "div", "mod", "rem", "max", "min"]).item()
            operands = [values[index] for index in random.integers(len(values), size=2)]
            values.append(b.pointwise(function, *operands[: 1 if function in ("neg", "abs") else 2]))
        return b.concat(values, 0)

    b = ops.GraphBuilder()
    b.input("x", np.float32, (n, m))
    graph = b.finish({"y": build(b, b.sizes(elements))})
    for sizes in ({"n": 0, "m": 1}, {"n": 2, "m": 7}, {"n": 5, "m": 2}, {"n": 19, "m": 4}):
        expected = run(build, [dims.evaluate(size, sizes) for size in elements])
        assert run_graph(graph, [np.zeros((sizes["n"], sizes["m"]), np.float32)], sizes).tolist() == expected.tolist()
