import pickle
import subprocess
import sys

import numpy as np
import pytest

import netfold as nf
from tests.api import models


def test_importing_netfold_loads_no_framework():
    heavy = "{'onnx', 'onnxruntime', 'llvmlite', 'typer', 'rich', 'torch', 'PIL'}"
    code = f"import sys, netfold; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_model_comes_from_any_path_bytes_or_a_proto(tmp_path):
    data = models.dense().SerializeToString()
    paths = [tmp_path / name for name in ("no suffix", "Modèle.ONNX", "misleading.json")]
    for path in paths:
        path.write_bytes(data)
    for source in (*paths, str(paths[0]), data, bytearray(data), models.dense()):
        np.testing.assert_array_equal(nf.compile(source, "ref")(np.eye(3)), models.WEIGHTS)


def test_shapes_and_outputs_change_the_interface():
    graph = nf.load(models.dense(), shapes={"x": (5, 3)}, outputs=["hidden"])
    assert [(value.name, value.dtype, value.shape) for value in (*graph.inputs, *graph.outputs)] == [
        ("x", np.float32, (5, 3)),
        ("hidden", np.float32, (5, 4)),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04\x00\x00archive/data.pkl", "PyTorch checkpoint"),
        (b"PK\x03\x04\x00\x00readme.txt", "archive"),
        (pickle.dumps({"weight": [1.0]}), "pickle"),
        (b'\x40\x00\x00\x00\x00\x00\x00\x00{"weight":', "safetensors"),
        (b"\x89PNG\r\n", "image"),
        (b"404: Not Found", "is text"),
        (models.dense().SerializeToString()[:-40], "truncated|cut short"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_file_that_is_no_model_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(nf.ModelError, match=rf"model\.onnx.*({cause})"):
        nf.load(tmp_path / "model.onnx")


def test_a_source_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(nf.ModelError, match=r"absent\.onnx does not exist"):
        nf.load(tmp_path / "absent.onnx")
    with pytest.raises(nf.ModelError, match="is a folder"):
        nf.load(tmp_path)
    with pytest.raises(nf.ModelError, match="must be a path"):
        nf.load(42)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "tpu"}, "no target 'tpu'; choose from cpu, gpu, onednn, ref"),
        ({"threads": 0}, "at least 1"),
        ({"threads": 1.5}, "whole number"),
        ({"shapes": {"x": (1, 3)}}, "give them to load"),
    ],
)
def test_a_senseless_option_is_refused(keywords, message):
    with pytest.raises(nf.OptionError, match=message):
        nf.compile(nf.load(models.dense()), **keywords)
