"""Batches on real Ray instances, which each test starts in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from netfold.extras import is_installed
from tests.batch.folders import assert_results, read_results, write_rows

pytestmark = [
    pytest.mark.full,
    pytest.mark.xdist_group("ray"),
    pytest.mark.skipif(not is_installed("ray"), reason="needs the extra `ray`"),
]


@pytest.fixture
def python(tmp_path):
    """Runs Python where Ray can find no other instance. Its folder is short, since it holds Unix sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= {"RAY_TMPDIR": folder, "HOME": folder, "RAY_USAGE_STATS_ENABLED": "0"}
        yield lambda *words: subprocess.run(
            [sys.executable, *words], env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=400
        )


def assert_same_bits(folder, other, output):
    results, others = read_results(folder, output), read_results(other, output)
    assert results.keys() == others.keys()
    assert all(results[name].tobytes() == others[name].tobytes() for name in results)


def test_workers_die_halfway_and_every_result_comes_once(netfold, python):
    expected = write_rows("in", 64)
    halfway, poison = "034.npy", "058.npy"
    run = python(str(Path(__file__).with_name("losing_workers.py")), halfway, poison)
    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)

    # A worker with results behind it was killed, wrote nothing more, and another took over its input.
    events = [tuple(event) for event in seen["events"]]
    (victim,) = (pid for pid, *what in events if what == ["killed", halfway])
    own = [event for pid, event, _ in events if pid == victim]
    assert own[0] == "compiled" and "computed" in own and own[-1] == "killed"
    heirs = {pid for pid, *what in events if what == ["computed", halfway]}
    assert heirs and victim not in heirs
    assert max(Counter(name for _, event, name in events if event == "computed").values()) > 1
    compiles = Counter((pid, threads) for pid, event, threads in events if event == "compiled")
    assert compiles == {(pid, 1): 1 for pid, _, _ in events}

    assert sorted(seen["settled"]) == sorted(expected)
    assert seen["failures"].keys() == {poison} and "2 workers died" in seen["failures"][poison]
    # The command then joined the instance by its address, and did what was left.
    assert (seen["resumed"]["computed"], seen["resumed"]["kept"]) == (1, 63)
    assert_results("out", expected)
    assert netfold("batch dense.onnx in -o local").status == 0
    assert_same_bits("out", "local", "y")

    assert seen["hosts"] and set(seen["hosts"]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert any("raylet" in command for command in seen["commands"])
    assert not any("dashboard/dashboard.py" in command for command in seen["commands"])


def test_the_bare_option_starts_an_instance(netfold, python):
    os.mkdir("in")
    for number in range(5):
        Image.new("RGB", (9, 5), (number, 50, 9 * number)).save(f"in/{number}.png")
    Path("in/bad.png").write_text("no image")
    run = python(*"-m netfold batch colours.onnx in -o out --ray --threads 2 --white 255 --json".split())  # noqa: SIM905
    assert run.returncode == 1, run.stderr
    report = json.loads(run.stdout)
    assert (report["computed"], [failure["input"] for failure in report["failures"]]) == (5, ["bad.png"])
    assert netfold("batch colours.onnx in -o local --white 255").status == 1
    assert_same_bits("out", "local", "scores")
