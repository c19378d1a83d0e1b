"""The commands find a whole program in the cache."""

import numpy as np
import onnx
import pytest

from netfold import targets
from netfold.cli import main
from tests.api.models import parse


@pytest.mark.parametrize("command", [["run"], ["verify"], ["bench", "--seconds", "0"]])
def test_a_second_command_compiles_nothing(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NETFOLD_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(parse("(float[n, 3] x) => (float[n, 3] y) { y = Tanh(x) }"), "m.onnx")
    np.save("x.npy", np.float32([[1, 2, 3], [-1, 0, 4]]))
    built, build = [], targets.build
    monkeypatch.setattr(
        targets, "build", lambda target, *rest, **more: built.append(target) or build(target, *rest, **more)
    )
    assert main(["run", "m.onnx", "x.npy"]) == 0 and built == ["cpu"]
    assert main([command[0], "m.onnx", "x.npy", *command[1:]]) == 0 and built.count("cpu") == 1
