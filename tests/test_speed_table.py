import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import chart
from benchmarks.engines import NETFOLD_AVX2
from benchmarks.harness import isolated
from benchmarks.speed import Result, format_table
from benchmarks.startup import Start, Starts, format_memory, format_times

EVEN = {"netfold": 1, "onnxruntime": 1, "openvino": 1, "ncnn": 1}


def test_ratios_are_to_the_fastest_correct_peer():
    results = [
        Result("first", 1.0, {"netfold": 0.02, "onnxruntime": 0.05, "openvino": 0.06, "ncnn": 0.04}, peak=100),
        Result("second", 2.0, {"netfold": 0.1, "onnxruntime": 0.8}, 80, {"openvino": "wrong", "ncnn": "not converted"}),
    ]
    assert format_table(results, threads=1).splitlines()[2:] == [
        "| first | 1.0 | 20.0 | 50.0 | 60.0 | 40.0 | 2.00 | 50 | 50% |",
        "| second | 2.0 | 100.0 | 800.0 | wrong | not converted | 8.00 | 20 | 25% |",
        "| geometric mean |  |  |  |  |  | 4.00 |  |  |",
        "| lowest |  |  |  |  |  | 2.00 |  |  |",
    ]


def test_a_wrong_answer_from_netfold_leaves_no_mean():
    peers = {name: seconds for name, seconds in EVEN.items() if name != "netfold"}
    results = [Result("first", 1.0, peers, 100, {"netfold": "wrong"}), Result("second", 1.0, EVEN, 100)]
    assert "| geometric mean |  |  |  |  |  | none |" in format_table(results, threads=2)


def test_netfold_held_to_avx2_is_a_share_and_never_a_peer():
    results = [
        Result("first", 1.0, {**EVEN, NETFOLD_AVX2: 0.5}, 100),
        Result("second", 1.0, {**EVEN, NETFOLD_AVX2: 4}, 100),
    ]
    assert [(result.ratio, result.avx2_share) for result in results] == [(1, 2), (1, 0.25)]
    assert format_table(results, threads=1).endswith("| 0.25 |")


def test_each_start_is_set_beside_its_own_peer():
    starts = [Starts("first", 100, Start(9, 701), Start(0.6, 290), Start(1, 1), Start(0.5, 1), Start(1, 200))]
    assert format_times(starts).endswith("| 9.00 | 0.60 | 0.50 | 1.20 |")
    assert format_memory(starts).endswith("| 100 | 200 | 290 | 701 |")


def test_bars_are_as_long_as_their_ratios():
    image = ElementTree.fromstring(chart.draw({"1 thread": {"a<b": 0.8, "c": 2.4, "d": None}}))
    bars = [float(box.get("width")) for box in image.findall("{*}rect") if box.get("height") == "12"]
    assert bars == pytest.approx([bars[1] / 3, bars[1], 0], abs=0.1) and bars[1] > 100
    assert {"a<b", "0.80", "2.40", "none", "1 thread"} <= {text.text for text in image.findall("{*}text")}


def test_benchmarks_leave_the_users_cache_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("NETFOLD_CACHE_DIR", str(tmp_path))
    with isolated():
        scratch = Path(os.environ["NETFOLD_CACHE_DIR"])
        assert scratch != tmp_path and not any(scratch.iterdir())
    assert os.environ["NETFOLD_CACHE_DIR"] == str(tmp_path) and not scratch.exists()
