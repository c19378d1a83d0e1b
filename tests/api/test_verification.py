import itertools

import numpy as np
import onnx
import pytest

import netfold as nf
from netfold.ir import Guard, symbol
from netfold.ops import GraphBuilder
from netfold.targets.ref import Reference
from netfold.verification import oracles
from netfold.verification.comparison import compare, compare_outputs
from netfold.verification.samples import choose_sizes, complete_feeds
from netfold.verification.timing import time_in_turns
from tests.api import models


@pytest.mark.parametrize(
    ("actual", "expected", "ok"),
    [
        ([100.0, 0.009], [100.0, 0.0], True),
        ([100.0, 0.011], [100.0, 0.0], False),
        ([np.nan, np.inf, 1.00001], [np.nan, np.inf, 1.0], True),
        ([np.inf, 2.0], [np.inf, 1.0], False),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [np.nan, 1.0], False),
        ([-np.inf], [np.inf], False),
        ([1e-30], [0.0], False),
        ([2**60 + 1], [2**60], False),
        ([True], [False], False),
        ([1], [1.0], False),
        ([[1.0]], [1.0], False),
        ([], [], True),
        (1.0, 2.0, False),
    ],
)
def test_the_rule_for_agreement(actual, expected, ok):
    assert compare(np.array(actual), np.array(expected)).ok is ok


def test_a_difference_is_located():
    actual, expected = {"y": np.array([[1.0, 2], [5, 4]])}, {"y": np.array([[1.0, 2], [3, 4]]), "z": np.ones(1)}
    wrong, missing = compare_outputs(actual, expected)
    assert wrong.error == 0.5
    assert "1 of 4 elements" in str(wrong)
    assert "at [1, 0] it is 5.0, but should be 3.0" in str(wrong)
    assert str(missing) == "'z' is missing"


def test_a_source_is_compared_with_its_own_runtime():
    report = nf.verify(models.dense())
    assert report.ok
    assert "netfold on cpu" in str(report)
    assert "matches ONNX Runtime" in str(report)


def test_the_oracle_follows_shapes_outputs_and_external_data(tmp_path):
    model = models.parse(
        "(float[1, 3] x) => (float[1, 4] y) { hidden = MatMul(x, w) y = Relu(hidden) }", w=models.WEIGHTS
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    report = nf.verify(tmp_path / "model.onnx", "ref", shapes={"x": (5, 3)}, outputs=["hidden"])
    assert report.ok
    assert report.oracle.startswith("ONNX Runtime")
    assert [output.name for output in report.outputs] == ["hidden"]


def test_ref_stands_in_and_the_report_says_why(monkeypatch):
    assert "without its source" in str(nf.verify(nf.load(models.dense()), "ref"))
    monkeypatch.setattr(oracles, "has_onnxruntime", lambda: False)
    report = nf.verify(models.dense(), "ref")
    assert report.oracle == "the unoptimised graph on ref"
    assert "not installed" in str(report)


def test_a_wrong_target_is_caught(monkeypatch):
    honest = Reference.run
    monkeypatch.setattr(Reference, "run", lambda *given: [result * 1.001 for result in honest(*given)])
    report = nf.verify(models.dense(), "ref", feeds={"x": [[1, 2, 3]]})
    assert not report.ok
    assert str(report).startswith("MISMATCH")


def test_an_output_without_variety_is_pointed_out():
    assert "proves little" in str(nf.verify(models.dense(), "ref", feeds={"x": [[-1, -2, -3]]}))


def test_random_indices_stay_inside_the_smallest_table_they_reach():
    b = GraphBuilder()
    ids = b.input("ids", np.int32, (20, 30))
    moved = b.add(b.cast(b.transpose(ids, (1, 0)), np.int64), 2)
    small, large = (b.constant(np.arange(count, dtype=np.float32)) for count in (7, 500))
    graph = b.finish({"small": b.gather(small, moved, 0), "large": b.gather(large, ids, 0)})
    assert set(complete_feeds(graph)["ids"].flat) == set(range(5))


def test_random_feeds_follow_the_seed_and_the_feeds_given():
    b = GraphBuilder()
    shape = symbol("batch"), symbol("length")
    graph = b.finish({"y": b.input("x", np.float32, shape), "kept": b.input("attention_mask", np.int64, shape)})
    first, again, other = (complete_feeds(graph, seed=seed)["x"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    assert complete_feeds(graph, {"x": np.ones((2, 8))})["attention_mask"].tolist() == [[1] * 7 + [0]] * 2


def test_dynamic_sizes_satisfy_the_guards():
    b = GraphBuilder()
    height, width = symbol("height"), symbol("width")
    x = b.input("x", np.float32, (symbol("n"), 3, height, width))
    b.guard(Guard(height % 48, "==", 0, "windows must tile the height"))
    b.guard(Guard(width, "==", height + 1, "the width has one more column"))
    assert choose_sizes(b.finish({"y": x})) == {"n": 1, "height": 48, "width": 49}
    b.guard(Guard(height % 2, "==", 1, "the height must be odd"))
    with pytest.raises(nf.InputError, match="give the input shapes"):
        choose_sizes(b.finish({"y": x}), {"width": 49})


def test_engines_take_turns_and_a_slow_spell_does_not_count():
    calls, now = [], [0]

    def engine(name, cost):
        def call():
            calls.append(name)
            now[0] += cost * (5 if now[0] < 100 else 1)

        return call

    timings = time_in_turns({"a": engine("a", 1), "b": engine("b", 3)}, burst_seconds=12, clock=lambda: now[0])
    assert (timings["a"].score, timings["b"].score) == (1, 3)
    assert max(timings["a"].samples) == 5
    assert sum(earlier != later for earlier, later in itertools.pairwise(calls)) >= 8
    with pytest.raises(nf.OptionError, match="at least 8 rounds"):
        time_in_turns({}, rounds=3)
