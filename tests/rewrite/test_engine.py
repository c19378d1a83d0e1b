"""The matcher and the driver, with small rules of their own."""

import itertools

import numpy as np
import pytest

from netfold import ops
from netfold.errors import CompileError
from netfold.ir import symbol
from netfold.passes import apply_rules
from netfold.passes.patterns import Add, Exp, Log, Mul, Neg, Product, Sigmoid, Sub, Tanh, x, y
from netfold.rewrite import Trace, decline, rule
from netfold.rewrite.patterns import Match


@pytest.fixture
def b():
    return ops.GraphBuilder()


def inputs(b, count=1):
    return [b.input(f"x{index}", np.float32, (3,)) for index in range(count)]


def through(b, value, *functions):
    for function in functions:
        value = b.pointwise(function, value)
    return value


def labels(graph):
    return [node.op.label for node in graph.nodes]


def matches(pattern, value):
    return [match.captures for match in pattern.match(value, Match())]


@rule(Log(Exp(x)))
def cancel(b, x):
    return x


def test_a_value_used_outside_the_match_blocks_it_unless_shared(b):
    inner = through(b, *inputs(b), "exp")
    graph, trace = b.finish({"y": through(b, inner, "log"), "inner": inner}), Trace()
    assert labels(apply_rules(graph, [cancel], trace)) == ["exp", "log"]
    assert list(trace.declined) == [("cancel", "a value inside the match is used outside it")]
    assert labels(apply_rules(graph, [rule(Log(Exp(x).shared()))(cancel.replace)])) == ["exp"]


def test_a_match_is_found_once_its_outside_reader_has_gone(b):
    inner = through(b, *inputs(b), "exp")
    graph = b.finish({"y": through(b, inner, "log"), "z": through(b, inner, "neg")})
    forget = rule(Neg(Exp(x).shared()))(lambda b, x: x)
    assert labels(apply_rules(graph, [cancel, forget])) == []


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda b, x: b.cast(x, np.int32), r"turned float32\[3\] into int32\[3\]"),
        (lambda b, root: through(b, root, "neg"), "used the value that it replaces"),
        (lambda b, x: through(b, x, "exp"), "does not end"),
        (lambda b, x: b.reshape(x, (4,)), "failed at 'layer'"),
    ],
)
def test_a_faulty_rule_is_reported(b, replace, message):
    b.origin = "layer"
    graph = b.finish({"y": through(b, *inputs(b), "exp")})
    with pytest.raises(CompileError, match=message):
        apply_rules(graph, [rule(Exp(x))(replace)])


def test_the_highest_priority_that_does_not_decline_wins(b):
    graph, trace = b.finish({"y": through(b, *inputs(b), "exp")}), Trace()
    rules = [
        rule(Exp(x), priority=0)(lambda b, x: through(b, x, "neg")),
        rule(Exp(x), priority=1)(lambda b, x: through(b, x, "abs")),
        rule(Exp(x), priority=2)(lambda b, x: decline("not today")),
    ]
    assert labels(apply_rules(graph, rules, trace)) == ["abs"]
    assert trace.declined == {("<lambda>", "not today"): 1}


@pytest.mark.parametrize("count", range(4))
def test_rewriting_stops_after_a_given_step(b, count):
    graph, trace = b.finish({"y": through(b, *inputs(b), *["exp", "log"] * 3)}), Trace(stop_after=count)
    assert len(apply_rules(graph, [cancel], trace).nodes) == 6 - 2 * count
    assert trace.fired["cancel"] == count


def test_the_given_graph_is_unchanged(b):
    graph = b.finish({"y": through(b, *inputs(b), "exp", "log", "tanh")})
    before = [(node, node.op, node.inputs, node.outputs) for node in graph.nodes]
    result = apply_rules(graph, [cancel])
    assert (labels(result), result.inputs, result.outputs[0].name) == (["tanh"], graph.inputs, "y")
    assert [(node, node.op, node.inputs, node.outputs) for node in graph.nodes] == before


def test_equal_nodes_merge_if_their_operands_may_swap(b):
    one, other = inputs(b, 2)
    results = [b.add(one, other), b.add(other, one), b.sub(one, other), b.sub(other, one)]
    graph = b.finish({str(index): through(b, value, "exp") for index, value in enumerate(results)})
    assert sorted(labels(apply_rules(graph, []))) == ["add", "exp", "exp", "exp", "sub", "sub"]


def test_a_replacement_keeps_its_guards_and_its_origin_but_no_dead_node(b):
    b.origin = "layer"
    graph = b.finish({"y": through(b, b.input("x", np.float32, (symbol("n"),)), "exp")})

    @rule(Exp(x))
    def needs_three(b, x):
        b.assume(x, (3,))
        return through(b, x, "neg")

    result = apply_rules(graph, [needs_three])
    assert [(node.op.label, node.origin) for node in result.nodes] == [("neg", "layer")]
    assert [str(guard) for guard in result.guards] == ["n == 3"]


def test_a_rule_can_ask_who_reads_a_value(b):
    inner, seen = through(b, *inputs(b), "exp"), set()

    @rule(Exp(x))
    def look(b, root, readers):
        seen.update(node.op.label for node in readers(root))
        return decline("only looking")

    apply_rules(b.finish({"a": through(b, inner, "neg"), "b": through(b, inner, "abs"), "c": inner}), [look])
    assert seen == {"neg", "abs"}


def test_a_deep_graph_needs_no_recursion(b):
    graph = b.finish({"y": through(b, *inputs(b), *["exp"] * 2000, *["log"] * 2000)})
    assert labels(apply_rules(graph, [cancel])) == []


def test_only_commutative_operands_swap(b):
    one, other = inputs(b, 2)
    assert matches(Add(Exp(x), y), b.add(one, through(b, other, "exp"))) == [{"x": other, "y": one}]
    assert not matches(Sub(Exp(x), y), b.sub(one, through(b, other, "exp")))


def test_a_name_used_twice_is_one_value(b):
    one, other = inputs(b, 2)
    assert matches(Mul(x, Sigmoid(x)), b.mul(through(b, one, "sigmoid"), one)) == [{"x": one}]
    assert not matches(Mul(x, Sigmoid(x)), b.mul(through(b, one, "sigmoid"), other))


def test_a_chain_matches_any_order_and_brackets(b):
    (one,) = inputs(b)
    pattern = Product(Exp(x), Tanh(x), 0.5, x)
    for p, q, r, s in itertools.permutations([through(b, one, "exp"), through(b, one, "tanh"), 0.5, one]):
        assert matches(pattern, b.mul(b.mul(p, q), b.mul(r, s)))
        assert matches(pattern, b.mul(p, b.mul(b.mul(q, r), s)))
        assert not matches(pattern, b.mul(b.add(p, q), b.mul(r, s)))


def test_numbers_match_within_rounding_but_whole_ones_exactly(b):
    (one,) = inputs(b)
    assert matches(Mul(x, 1 / 6), b.mul(one, 0.1666667))
    assert matches(Mul(x, 1 / 6), b.mul(b.cast(one, np.float16), 1 / 6))
    assert not matches(Mul(x, 1 / 6), b.mul(one, 0.16667))
    assert not matches(Mul(x, 1), b.mul(one, 1.0000001))
