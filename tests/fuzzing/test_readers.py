"""A quick, seeded cut of `python -m fuzzing.readers`, without atheris."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from fuzzing import mutators, readers, samples, trials
from netfold import ops


def outcomes(reader, files, count):
    random, change = Random(0), trials.READERS[reader].change
    files = [data for data in files if len(data) <= samples.LARGEST]
    mutants = (mutators.mutate(change, random.choice(files), random) for _ in range(count))
    return Counter(trials.try_file(reader, data, cpu_share=40) for data in mutants)


@pytest.mark.parametrize(
    ("reader", "needs", "every"),
    [
        ("nf", "onnx", 19),
        ("text", "onnx", 17),
        pytest.param("tflite", "ai_edge_litert", 4, marks=pytest.mark.full),
        pytest.param("graphdef", "tensorflow", 6, marks=pytest.mark.full),
    ],
)
def test_a_mutated_file_is_refused_or_runs(reader, needs, every):
    pytest.importorskip(needs)
    found = outcomes(reader, samples.SAMPLES[reader](every), 250)
    assert min(found["refused"], found["ref"]) > 25, "the mutations must reach both sides of the checks"


def test_each_kind_of_fault_keeps_its_smallest_file(tmp_path, monkeypatch):
    def read(data):
        return ops.GraphBuilder().transpose(None, ()) if data.startswith(b"a") else ops.GraphBuilder().iota("b")

    monkeypatch.setitem(trials.READERS, "text", replace(trials.READERS["text"], read=read))
    (tmp_path / "faults").mkdir()
    assert {readers.attempt("text", tmp_path, data) for data in (b"aaa", b"a", b"bb", b"aa")} == {"fault"}
    assert sorted(path.read_bytes() for path in tmp_path.glob("faults/*.bin")) == [b"a", b"bb"]


def test_a_wrong_type_rule_is_a_fault(monkeypatch):
    monkeypatch.setattr(ops.Transpose, "infer", lambda self, x: x)
    text = b'graph { input %0 "x": int8[2, 3] %1: int8[2, 3] = transpose(%0) {order=(1, 0)} output "y" = %1 }'
    with pytest.raises(trials.FaultError, match="transpose is mistyped"):
        trials.try_file("text", text)
