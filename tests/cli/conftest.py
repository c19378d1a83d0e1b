import json
import shlex
from dataclasses import dataclass

import onnx
import pytest

from netfold.cli import main
from tests.api import models


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def report(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def netfold(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds dense.onnx, pair.onnx and colours.onnx."""
    monkeypatch.chdir(tmp_path)
    for name, make in (("dense", models.dense), ("pair", models.sum_and_difference), ("colours", models.channel_means)):
        onnx.save(make(), f"{name}.onnx")
    return lambda line: Result(main(shlex.split(line)), *capsys.readouterr())
