"""Attention in pieces becomes the composite, with the same results on `ref`."""

import numpy as np
import pytest

from netfold import ops
from netfold.ir.interpreter import interpret
from netfold.ir.verifier import verify_graph
from netfold.passes import STAGES, apply_rules, attention, optimise
from netfold.rewrite import Trace
from tests.passes.drawing import Draw, labels

RULES = (*attention.RULES, *attention.FINITE_RULES)
SEEDS = range(12)


def attend(b, bias=None, axis=-1, guard=None, leak=False):
    leading, queries, keys = b.pick((b.size(), 3), (b.size(),), (1, 1), ()), b.size(), 6
    query, key, value = b.x(*leading, queries, 4), b.x(*leading, 4, keys), b.x(*leading, keys, 7)
    scores = b.pick(
        b.mul(b.matmul(query, key), 0.4),
        b.matmul(b.mul(0.4, query), key),
        b.matmul(b.mul(query, 0.4), b.mul(key, 0.5)),
    )
    scores = b.add(scores, bias(b, queries, keys)) if bias else scores
    weights = b.emit(ops.Softmax((axis % scores.rank,)), scores)
    if guard is not None:
        weights = b.select(b.pointwise("not", b.pointwise("equal", weights, weights)), guard, weights)
    return (b.matmul(weights, value), weights) if leak else b.matmul(weights, value)


def padding(b, queries, keys):
    return b.constant([0] * (keys - 2) + [-np.inf] * 2, np.float32)


def nothing_visible(b, queries, keys):
    return b.constant([-np.inf] * keys, np.float32)


def masked_with(fill):
    """The first query sees no key."""

    def bias(b, queries, keys):
        visible = b.random.random((b.bound.get(str(queries).lstrip("$"), queries), keys)) < 0.7
        visible[0] = False
        return b.select(b.fed(visible, (queries, keys)), b.scalar(0, np.float32), fill)

    return bias


def bounded_by(low):
    return lambda b, *shape: b.max(b.x(*shape), low)


def transposed_then_cut(b, joined=False):
    batch, length = b.pick(1, b.size()), b.size()
    moved = b.transpose(b.x(batch, length, 12), (0, 2, 1))
    return b.transpose(b.reshape(moved, (batch, 3, 2, 2 * length) if joined else (batch, 3, 4, length)), (0, 1, 3, 2))


CASES = {
    "recognise_attention": (
        [
            attend,
            lambda b: attend(b, bounded_by(-9)),
            lambda b: attend(b, padding),
            lambda b: attend(b, masked_with(np.finfo(np.float32).min)),
        ],
        [
            lambda b: attend(b, axis=-2),
            lambda b: b.matmul(b.emit(ops.Softmax((1,)), b.mul(b.matmul(b.x(3, 4), b.x(4, 5)), 0)), b.x(5, 2)),
            lambda b: attend(b, leak=True),
            lambda b: attend(b, nothing_visible),
            lambda b: attend(b, bounded_by(-np.inf)),
            lambda b: attend(b, masked_with(-np.inf)),
            lambda b: attend(b, lambda b, *shape: b.x(*shape)),
        ],
    ),
    "recognise_guarded_attention": (
        [lambda b: attend(b, guard=0), lambda b: attend(b, masked_with(-np.inf), guard=0)],
        [lambda b: attend(b, masked_with(-np.inf), guard=1), lambda b: attend(b, axis=-2, guard=0)],
    ),
    "split_before_transposing": ([transposed_then_cut], [lambda b: transposed_then_cut(b, joined=True)]),
}


def recognised(name, build, seed):
    """The rewritten graph and what fired, once the results are seen to be the same."""
    b, trace = Draw(seed), Trace()
    graph = b.graph(build(b))
    arrays = b.arrays
    if name in {rule.name for rule in attention.FINITE_RULES}:
        arrays = [np.nan_to_num(array, posinf=1, neginf=-1) for array in arrays]
    rewritten = apply_rules(optimise(graph), (*STAGES[0].rules, *RULES), trace)
    verify_graph(rewritten)
    for found, expected in zip(*(interpret(each, arrays, b.bound) for each in (rewritten, graph))):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)
    return rewritten, trace.fired


def listed(column):
    return [
        pytest.param(name, build, id=f"{name}-{index}")
        for name, columns in CASES.items()
        for index, build in enumerate(columns[column])
    ]


def test_every_rule_has_cases():
    assert {rule.name for rule in RULES} == set(CASES)


@pytest.mark.parametrize(("name", "build"), listed(0))
def test_rule_fires_and_keeps_the_result(name, build):
    for seed in SEEDS:
        graph, fired = recognised(name, build, seed)
        assert fired[name], f"seed {seed}: only {dict(fired)} fired"
        assert not {"softmax", "matmul"} & set(labels(graph))


@pytest.mark.parametrize(("name", "build"), listed(1))
def test_rule_leaves_a_lookalike_alone(name, build):
    for seed in SEEDS:
        assert not recognised(name, build, seed)[1][name], f"seed {seed}"
