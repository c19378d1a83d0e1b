"""`install()` changes a whole process, so most of these run in a child."""

import subprocess
import sys

import onnxruntime
import pytest

import netfold as nf
from netfold.compat import onnxruntime as layer
from tests.compat.models import affine

WITHOUT_THE_REAL_ONES = """
import importlib.util, sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ("onnxruntime", "migraphx"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import netfold.compat.migraphx, netfold.compat.onnxruntime as layer
assert "onnxruntime" not in sys.modules
layer.install()
layer.install()
netfold.compat.migraphx.install()

import migraphx, onnxruntime
import onnxruntime.capi.onnxruntime_pybind11_state
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is layer and migraphx is netfold.compat.migraphx and InvalidArgument is netfold.InputError
assert importlib.util.find_spec("onnxruntime") is layer.__spec__
session = InferenceSession(sys.argv[1])
print(session.run(["negated"], {"x": [[[1, 2, 3]]], "ids": [4, -7]})[0], session.get_modelmeta().graph_name)
print(session.get_outputs()[0].shape, "onnx" in sys.modules)
"""

CHECKS = """
import sys, netfold as nf, netfold.compat.onnxruntime as layer
layer.install()
layer.InferenceSession.__init__ = lambda *arguments, **keywords: sys.exit("the layer was taken for an oracle")
print(nf.verify(sys.argv[1], "ref"))
print("---")
print(nf.export(sys.argv[1], sys.argv[1] + ".onnx"))
"""

BESIDE_A_GPU = """
import sys, warnings, netfold as nf
from netfold import api
from netfold.compat import migraphx, onnxruntime as ort
from netfold.targets.gpu import devices

devices.real_backend = lambda: "cuda"
compile, targets = api.compile, []
api.compile = lambda source, target, **options: targets.append(target) or compile(source, "ref", **options)
for options in ({}, {"gpu": True}):
    ort.install(**options)
    migraphx.install(**options)
    with warnings.catch_warnings(record=True) as caught:
        ort.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    try:
        migraphx.parse_onnx(sys.argv[1]).compile(migraphx.get_target("gpu"))
    except nf.OptionError as error:
        assert "install(gpu=True)" in str(error) and "install(gpu=True)" in str(caught[0].message)
    print(ort.get_device(), ort.get_available_providers()[0], *targets)
    targets.clear()
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(affine())
    return tmp_path / "model.onnx"


def printed(script, path):
    child = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout


def test_imports_give_the_layers_and_a_warm_start_imports_no_onnx(path):
    layer.InferenceSession(path)
    assert printed(WITHOUT_THE_REAL_ONES, path) == "[-4  7] a graph\n['rows', 'columns', 3] False\n"


def test_a_program_moves_to_the_gpu_only_when_the_user_asks(path):
    assert printed(BESIDE_A_GPU, path) == "CPU CPUExecutionProvider cpu\nGPU CUDAExecutionProvider gpu gpu\n"


def test_it_is_too_late_once_the_real_one_is_imported():
    with pytest.raises(nf.OptionError, match="real onnxruntime is already imported"):
        layer.install()
    assert sys.modules["onnxruntime"] is onnxruntime


def test_the_layer_is_never_the_oracle(path):
    assert "ONNX Runtime 1." in str(nf.verify(path, "ref"))
    for report in printed(CHECKS, path).split("\n---\n"):
        assert "netfold stands in for ONNX Runtime" in report
        assert "ONNX Runtime 1." not in report
