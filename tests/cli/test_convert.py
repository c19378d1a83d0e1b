import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(("name", "ran"), [("out.onnx", "in ONNX Runtime"), ("out.nf", "loaded again")])
def test_convert_reports_what_changed_and_how_it_was_checked(netfold, name, ran):
    report = netfold(f"convert dense.onnx -o {name} --json").report
    assert report["ok"] and report["error"] < 1e-6 and ran in report["check"]["subject"]
    assert sum(report["ops_before"].values()) == sum(report["ops_after"].values()) == 2
    assert (report["bytes_before"], report["bytes_after"]) == tuple(
        Path(n).stat().st_size for n in ("dense.onnx", name)
    )
    assert netfold(f"verify {name} --target ref").status == 0


def test_convert_takes_shapes_an_opset_and_inputs(netfold):
    np.save("x.npy", np.ones((5, 3), np.float32))
    result = netfold("convert dense.onnx x.npy -o out.onnx --shape 5,3 --opset 14")
    assert result.status == 0 and "ONNX opset 14" in result.out and "float32[5, 3], as given" in result.out
    assert netfold("inspect out.onnx --json").report["inputs"][0]["shape"] == [5, 3]


@pytest.mark.parametrize("arguments", ["", "-o out.txt", "-o out.nf --opset 17", "-o out.onnx --opset 9"])
def test_a_wrong_call_exits_with_2(netfold, arguments):
    assert netfold(f"convert dense.onnx {arguments}").status == 2
    assert not list(Path().glob("*out*"))


def test_unnamed_shapes_go_to_the_inputs_in_order(netfold):
    inputs = netfold("inspect pair.onnx --shape [4]f32,[4] --json").report["inputs"]
    assert [each["shape"] for each in inputs] == [[4], [4]]
    wrong_type, too_few = netfold("inspect pair.onnx --shape [4]i64,[4]"), netfold("inspect pair.onnx --shape [4]")
    assert wrong_type.status == 2 and "says int64" in wrong_type.err
    assert too_few.status == 2 and "a shape for each input" in too_few.err


def test_without_its_runtime_a_file_is_said_to_be_unchecked(netfold, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    result = netfold("convert pair.onnx -o out.param --shape [4],[4]")
    assert result.status == 0 and "unchecked" in result.out and "[ncnn]" in result.out
    assert Path("out.param").exists() and Path("out.bin").exists()
