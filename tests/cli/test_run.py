import io
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.api import models


def test_arrays_come_from_npy_and_outputs_are_saved(netfold):
    np.save("x.npy", np.eye(3))
    result = netfold("run dense.onnx x.npy -o y.npy --threads 2")
    assert result.status == 0, result.err
    assert "float32[3, 4]" in result.out
    np.testing.assert_array_equal(np.load("y.npy"), models.WEIGHTS)


@pytest.mark.parametrize("files", ["a.npy b.npy", "b=b.npy a.npy", "named.npz", "ordered.npz", "b=named.npz a=a.npy"])
def test_files_find_their_inputs(netfold, files):
    np.save("a.npy", [5, 7])
    np.save("b.npy", [1, 2])
    np.savez("named.npz", b=[1, 2], a=[5, 7])
    np.savez("ordered.npz", [5, 7], [1, 2])
    assert netfold(f"run pair.onnx {files} -o out.npz --target ref").status == 0
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"sum": [6, 9], "gap": [4, 5]}


def test_random_inputs_are_announced_and_seeded(netfold):
    first, again, other = (netfold(f"run pair.onnx --target ref --json --seed {seed}") for seed in (1, 1, 2))
    assert "random (seed 1)" in first.err
    assert first.report == again.report != other.report


def test_the_summary_counts_what_is_not_finite(netfold):
    np.savez("in.npz", a=[1, np.nan, 3], b=[0, 0, 0])
    summary = netfold("run pair.onnx in.npz --target ref --json").report["outputs"][0]
    assert (summary["min"], summary["mean"], summary["max"], summary["not_finite"]) == (1, 2, 3, 1)
    assert summary["first"] == [1, None, 3]


def test_an_image_is_classified_and_the_assumptions_are_told(netfold):
    Image.new("RGB", (30, 20), (10, 240, 90)).save("leaf.png")
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    line = "run colours.onnx leaf.png --labels labels.txt --target ref"
    result = netfold(f"{line} --top 2")
    assert [row.split()[-1] for row in result.out.splitlines()] == ["label", "green", "blue"]
    assert "ImageNet" in result.err
    guesses = netfold(f"{line} --json --bgr --white 255").report["classes"]["samples"][0]
    assert [(guess["index"], round(guess["score"])) for guess in guesses] == [(1, 240), (0, 90), (2, 10)]


def test_labels_keep_their_accents_without_a_locale(netfold, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    Path("labels.txt").write_text("café\ntea\nmilk\n", "utf-8")
    assert netfold("run colours.onnx --labels labels.txt --target ref").status == 0
    stream.flush()
    assert "café".encode() in stream.buffer.getvalue()


@pytest.mark.parametrize("terminal", [False, True])
def test_labels_stay_text(netfold, monkeypatch, terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    Path("labels.txt").write_text("[bold]a[/oops]\n\x1b]0;title\x07\n:smile:\n")
    out = netfold("run colours.onnx --labels labels.txt --target ref").out
    assert all(text in out for text in ("[bold]a[/oops]", r"\x1b]0;title\x07", ":smile:"))
    assert ("─" in out) == terminal


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("absent.onnx", 1, "absent.onnx does not exist"),
        ("dense.onnx absent.npy", 1, "absent.npy: No such file"),
        ("dense.onnx two.txt", 1, "two.txt is not a .npy file"),
        ("dense.onnx cut.npy", 1, "cut.npy cannot be read"),
        ("dense.onnx a.npy", 1, "input 'x' must be float32[n, 3]"),
        ("dense.onnx X=a.npy", 1, "did you mean 'x'"),
        ("pair.onnx a.npy", 1, "missing input 'b'"),
        ("colours.onnx --labels two.txt", 1, "two.txt has 2 labels"),
        ("dense.onnx a.npy a.npy", 2, "no input is left"),
        ("pair.onnx a=a.npy a=a.npy", 2, "given twice"),
        ("pair.onnx -o out.npy", 2, "save to a .npz file"),
        ("pair.onnx --shape 4", 2, "needs an input's name"),
        ("dense.onnx --shape x=1.5", 2, "--shape cannot read"),
        ("dense.onnx --target tpu", 2, "no target 'tpu'"),
        ("dense.onnx --threads 0", 2, "--threads"),
        ("dense.onnx --unheard-of", 2, "--unheard-of"),
    ],
)
def test_a_mishap_gets_a_message_and_a_status(netfold, arguments, status, message):
    np.save("a.npy", np.ones(20))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-9])
    Path("two.txt").write_text("cat\ndog\n")
    result = netfold(f"run --target ref {arguments}")
    assert (result.status, result.out) == (status, "")
    assert message in result.err
