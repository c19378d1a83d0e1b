import numpy as np
import pytest

from netfold import ops
from netfold.errors import GraphError
from netfold.ir import Builder, Guard, Tensor, symbol
from netfold.ir.graph import schedule
from tests.ir.sample_ops import Positives

n = symbol("n")
EXP, NEG, ADD = map(ops.Pointwise, ("exp", "neg", "add"))


def test_equal_nodes_are_shared_but_signed_zeros_differ():
    b = Builder()
    x = b.input("x", np.float32, (2,))
    assert b.emit(EXP, x) is b.emit(ops.Pointwise("exp"), x)
    assert b.emit(ops.Pad(((1, 1),), value=0.0), x) is not b.emit(ops.Pad(((1, 1),), value=-0.0), x)


def test_small_tensors_compare_by_content_and_weights_by_identity():
    weights = np.ones(1000, np.float32)
    assert Tensor(np.ones(4)) == Tensor(np.ones(4))
    assert Tensor(np.zeros(4)) != Tensor(-np.zeros(4))
    assert Tensor(weights) == Tensor(weights)
    assert Tensor(weights) != Tensor(weights.copy())
    assert weights.flags.writeable
    assert not Tensor(weights).array.flags.writeable


def test_a_type_error_quotes_the_op_and_its_operands():
    b = Builder()
    with pytest.raises(GraphError, match=r"add\(float32\[2\], float32\[n\]\): .* same type and shape"):
        b.emit(ADD, b.input("x", np.float32, (2,)), b.input("y", np.float32, (n,)))


def test_only_undecided_guards_are_kept_once_with_their_first_origin():
    b = Builder()
    for b.origin in ("first", "second"):
        b.guard(Guard(0, "<=", n, "always"))
        b.guard(Guard(3, "<=", n, "sometimes"))
    assert [(str(guard), guard.origin) for guard in b.finish({}).guards] == [("3 <= n", "first")]
    with pytest.raises(GraphError, match="never, but n == -1 cannot hold"):
        b.guard(Guard(n, "==", -1, "never"))


def test_finish_keeps_unused_inputs_and_drops_unused_nodes():
    b = Builder()
    x, unused = b.input("x", np.float32, (2,)), b.input("unused", np.int8, ())
    optional = b.optional_input("optional", np.ones(2, np.float32))
    b.emit(NEG, x)
    total = b.emit(ADD, x, x)
    graph = b.finish({"total": total, "again": total, "x": x})
    assert (graph.inputs, graph.parameters) == ((x, unused), (x, unused, optional))
    assert graph.nodes == (total.node,)
    assert [output.name for output in graph.outputs] == ["total", "again", "x"]
    assert graph.readers() == {x: [total.node], unused: [], optional: [], total: []}


@pytest.mark.parametrize("seed", range(5))
def test_schedule_orders_shuffled_nodes_and_leaves_ordered_ones(seed):
    random, b = np.random.default_rng(seed), Builder()
    values = [b.input("x", np.float32, (2,))]
    for _ in range(40):
        values.append(b.emit(ADD, *(values[index] for index in random.integers(len(values), size=2))))
    assert schedule(b.nodes, values) == tuple(b.nodes)
    ordered = schedule([b.nodes[index] for index in random.permutation(len(b.nodes))], values)
    assert set(ordered) == set(b.nodes)
    for index, node in enumerate(ordered):
        assert all(value.node is None or value.node in ordered[:index] for value in node.inputs)


def test_schedule_keeps_the_definer_of_a_size_before_its_user():
    b, count = Builder(), symbol("count")
    found = b.emit(Positives(count), b.input("x", np.float32, (5,)))
    indices = b.emit(ops.Iota(count))
    assert schedule(b.nodes[::-1], [indices]) == (found.node, indices.node)


def test_a_long_chain_needs_no_recursion():
    b = Builder()
    value = b.input("x", np.float32, ())
    for _ in range(5000):
        value = b.emit(NEG, value)
    assert len(b.finish({"y": value}).nodes) == 5000


def test_sizes_are_found_and_replaced_in_nested_attributes():
    pad = ops.Pad(((n, 0), (1, n // 2)))
    assert pad.symbols == n.symbols
    assert pad.with_sizes({"n": 5}) == ops.Pad(((5, 0), (1, 2)))
