"""What a check runs, and when it says that it has proved nothing."""

import json

import numpy as np
import onnx
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import Guard, symbol
from netfold.targets.ref import Reference
from netfold.verification import files
from netfold.verification.peers import open_onnxruntime
from tests.api import models
from tests.cases.building import f32, rand
from tests.cli.conftest import netfold  # noqa: F401

CONSTANTS = {
    "dead": "t = Abs(x) u = Neg(t) y = Relu(u)",
    "only its bias": "t = Mul(x, zero) y = Add(t, bias)",
    "not a number": "t = Abs(x) u = Sub(zero, t) y = Sqrt(u)",
}


def constant(kind):
    return models.parse(f"(float[2, 3] x) => (float[2, 3] y) {{ {CONSTANTS[kind]} }}", zero=f32(0), bias=rand(0, 3))


@pytest.mark.parametrize("kind", CONSTANTS)
def test_constant_outputs_prove_nothing(kind, tmp_path):
    for report in (nf.verify(constant(kind), "ref"), nf.export(constant(kind), tmp_path / "m.onnx")):
        assert (report.verdict, report.ok) == ("inconclusive", False)
        assert "'y'" in report.reason and "INCONCLUSIVE" in str(report)


def test_one_output_that_varies_is_enough():
    text = "(float[2, 3] x) => (float[2, 3] y, float[2, 3] z) { y = Mul(x, zero) z = Relu(x) }"
    report = nf.verify(models.parse(text, zero=f32(0)), "ref")
    assert (report.verdict, report.reason) == ("passed", "") and "proves little" in str(report)


def test_a_file_that_was_not_run_is_inconclusive(tmp_path, monkeypatch):
    report = nf.export(models.dense(), tmp_path / "m.onnx", check=False)
    assert (report.verdict, report.ok, report.reason) == ("inconclusive", False, "the check was turned off")
    monkeypatch.setattr("netfold.extras.is_installed", lambda module: False)
    report = nf.export(models.dense(), tmp_path / "m.param")
    assert report.verdict == "inconclusive" and "ncnn is not installed" in report.reason


def test_the_commands_give_the_verdict(netfold):  # noqa: F811
    onnx.save(constant("dead"), "dead.onnx")
    result = netfold("verify dead.onnx --target ref --json")
    assert (result.status, json.loads(result.out)["verdict"]) == (1, "inconclusive")
    assert netfold("convert dense.onnx -o m.nf --json").report["verdict"] == "passed"
    assert netfold("convert dense.onnx -o m.nf --json --no-check").report["ok"] is False


@pytest.mark.parametrize("feeds", [None, {"x": rand(0, 4, 3)}])
def test_a_fault_at_odd_sizes_alone_is_found(feeds, monkeypatch):
    honest = Reference.run
    monkeypatch.setattr(Reference, "run", lambda *given: [y * (1 + (len(y) in (3, 5))) for y in honest(*given)])
    report = nf.verify(models.dense(), "ref", feeds=feeds)
    assert report.verdict == "failed" and len(report.failing_feeds["x"]) % 2 == 1


def test_the_second_sizes_meet_the_guards():
    b, height = ops.GraphBuilder(), symbol("height")
    x = b.input("x", np.float32, (symbol("batch"), 3, height, symbol("width")))
    b.guard(Guard(height % 32, "==", 0, "it is strided"))
    first, second = nf.verify(b.finish({"y": b.mul(x, 2)}), "ref").inputs
    assert "[1, 3, 224, 224]" in first and "[3, 3, 448, 117]" in second


def test_a_file_must_also_load_with_the_optimiser_on(tmp_path, monkeypatch):
    def refusing(source, optimise=True):
        if optimise:
            raise nf.UnsupportedError("no such initializer")
        return open_onnxruntime(source, optimise=False)

    monkeypatch.setattr(files, "open_onnxruntime", refusing)
    with pytest.raises(nf.CompileError, match="with its optimiser on, no such initializer"):
        nf.export(models.dense(), tmp_path / "m.onnx")


def test_an_int8_file_runs_in_onnx_runtime_as_recommended(tmp_path):
    text = "(float[4, 16] x) => (float[4, 16] y) { t = MatMul(x, v) u = Relu(t) s = MatMul(u, w) y = Relu(s) }"
    feeds, model = {"x": rand(0, 4, 16)}, models.parse(text, v=rand(1, 16, 16), w=rand(2, 16, 16))
    nf.export(nf.quantize(model, "int8", calibration=[feeds]), tmp_path / "m.onnx", check=False)
    expected = nf.compile(model, "ref").run(feeds)["y"]
    np.testing.assert_allclose(
        open_onnxruntime(tmp_path / "m.onnx").run(feeds)["y"], expected, atol=expected.max() / 30
    )


@pytest.mark.full
@pytest.mark.parametrize("example", [1.5 + np.abs(rand(0, 1, 8)), np.full((1, 8), 2, np.float32)], ids=["real", "flat"])
def test_example_inputs_are_used(example, tmp_path):
    torch = pytest.importorskip("torch")

    class Distance(torch.nn.Module):
        def forward(self, x):
            return torch.acosh(x + torch.arange(8))

    keywords = {"example_inputs": example, "shapes": {"x": ["batch", 8]}}
    report = nf.export(Distance().eval(), tmp_path / "m.param", **keywords)
    assert report.verdict == "passed" and all("example_inputs" in line for line in report.check.inputs)
    assert len(report.check.inputs) == 2 and nf.verify(Distance().eval(), **keywords).ok


@pytest.mark.full
def test_an_example_of_zeros_does_not_blind_the_check():
    torch = pytest.importorskip("torch")
    report = nf.verify(torch.nn.ReLU().eval(), "ref", example_inputs=torch.zeros(2, 8))
    assert report.verdict == "passed" and "random" in report.inputs[1]
