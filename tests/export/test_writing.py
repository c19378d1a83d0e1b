"""A new file replaces an old one only when it is complete and has matched its source."""

import os

import numpy as np
import onnx
import pytest

import netfold as nf
from netfold.exporters.onnx.rules import activations
from netfold.ops import GraphBuilder
from netfold.verification import checking, files, oracles, peers
from tests.api import models
from tests.cases.building import rand
from tests.export.running import in_onnx_runtime, on_ref

FEEDS = {"x": rand(0, 2, 32)}


def layer(seed):
    return models.parse("(float[n, 32] x) => (float[n, 32] y) { t = MatMul(x, w) y = Relu(t) }", w=rand(seed, 32, 32))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def earlier(tmp_path):
    nf.export(layer(1), tmp_path / "model.onnx", external_data=True)
    assert set(contents(tmp_path)) == {"model.onnx", "model.onnx.data"}
    return tmp_path / "model.onnx"


def test_a_failed_check_leaves_the_earlier_files(earlier, monkeypatch):
    before = contents(earlier.parent)
    monkeypatch.setitem(activations._ACTIVATIONS, "relu", ("Abs", 1, ()))
    with pytest.raises(nf.CompileError, match=r"(?s)model\.onnx was not written.*MISMATCH"):
        nf.export(layer(2), earlier, external_data=True)
    assert contents(earlier.parent) == before


def test_a_file_that_its_runtime_refuses_fails_the_check(tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise nf.UnsupportedError("no such kernel")

    monkeypatch.setattr(files, "open_onnxruntime", refuse)
    with pytest.raises(nf.CompileError, match="does not run: no such kernel"):
        nf.export(layer(1), tmp_path / "model.onnx")
    assert not contents(tmp_path)
    assert "importing it again: no such kernel" in str(nf.export(layer(1), tmp_path / "model.onnx", opset=17))


def test_a_crash_between_the_two_files_leaves_the_earlier_model_whole(earlier, monkeypatch):
    replace = os.replace

    def only_data(source, target):
        if str(target).endswith(".onnx"):
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", only_data)
    with pytest.raises(KeyboardInterrupt):
        nf.export(layer(2), earlier, external_data=True)
    np.testing.assert_array_equal(on_ref(earlier, FEEDS), on_ref(layer(1), FEEDS))


@pytest.mark.parametrize("external", [True, None])
def test_a_model_may_replace_its_own_source(earlier, external):
    graph = nf.load(earlier)
    report = nf.export(earlier, earlier, external_data=external)
    assert set(map(str, earlier.parent.iterdir())) == {*report.files, f"{earlier}.data"}
    for results in (in_onnx_runtime(earlier, FEEDS), on_ref(graph, FEEDS)):
        np.testing.assert_allclose(results, on_ref(layer(1), FEEDS), 1e-4, 1e-5)


def test_data_that_the_source_shares_with_the_target_stays(earlier):
    copy = earlier.with_name("copy.onnx")
    copy.write_bytes(earlier.read_bytes())
    nf.export(copy, earlier)
    assert nf.verify(copy, "ref").ok


def test_a_nf_file_may_replace_itself(tmp_path):
    path = tmp_path / "model.nf"
    nf.export(layer(1), path)
    graph = nf.load(path)
    assert nf.export(path, path).error == 0
    nf.export(layer(2), path)
    np.testing.assert_array_equal(on_ref(graph, FEEDS), on_ref(layer(1), FEEDS))


def test_the_report_says_what_ran_the_file(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    assert "model.onnx in ONNX Runtime" in nf.export(layer(1), path).check.subject
    for module in (peers, oracles):
        monkeypatch.setattr(module, "has_onnxruntime", lambda: False)
    report = nf.export(layer(1), path)
    assert report.check.ok and "importing it again: ONNX Runtime is not installed" in str(report)


def test_a_file_that_was_not_compared_says_so(tmp_path, monkeypatch):
    assert "the check was turned off" in str(nf.export(layer(1), tmp_path / "a.nf", check=False))

    def refuse(*arguments):
        raise nf.InputError("no sizes fit")

    monkeypatch.setattr(checking, "complete_feeds", refuse)
    report = nf.export(layer(1), tmp_path / "a.nf")
    assert report.check is None and "not compared with the source" in str(report)


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("a.engine", {}, r"\.onnx, .*\.nf"),
        ("a", {}, r"\.onnx, .*\.nf"),
        ("a.nf", {"opset": 17}, "no option opset"),
        ("a.onnx", {"channels_last": True}, "no option channels_last"),
        ("missing/a.onnx", {}, "cannot be written"),
    ],
)
def test_a_wrong_call_writes_nothing(name, options, problem, tmp_path):
    with pytest.raises(nf.OptionError, match=problem):
        nf.export(layer(1), tmp_path / name, **options)
    assert not contents(tmp_path)


@pytest.mark.full
def test_a_model_over_2_gb_loads_runs_and_converts(tmp_path):
    """Its table is a sparse file, of which the model reads a few rows. The last lies beyond 2 GiB."""
    rows, width = 2**19 + 8, 1024
    table = np.memmap(tmp_path / "table.bin", np.float32, "w+", shape=(rows, width))
    table[[0, -1]] = rand(0, 2, width)
    table.flush()
    model = models.parse(f"(int64[n] ids) => (float[n, {width}] y) {{ y = Gather(table, ids) }}")
    stored = model.graph.initializer.add(name="table", dims=table.shape, data_type=1, data_location="EXTERNAL")
    stored.external_data.add(key="location", value="table.bin")
    source, feeds = tmp_path / "large.onnx", {"ids": np.array([rows - 1, 0])}
    onnx.save(model, source)
    np.testing.assert_array_equal(nf.compile(source)(feeds["ids"]), table[feeds["ids"]])
    for name, count in (("out.onnx", 2), ("out.nf", 1)):
        report = nf.export(source, tmp_path / name, feeds=feeds)
        assert (report.error, len(report.files)) == (0, count) and report.bytes_after > 2**31
        np.testing.assert_array_equal(on_ref(tmp_path / name, feeds)[0], table[feeds["ids"]])
        for file in report.files:
            os.remove(file)


def test_weights_that_are_stored_as_float16_do_not_loosen_the_check(tmp_path):
    b = GraphBuilder()
    weights = b.constant(np.random.default_rng(0).standard_normal((200, 100)), np.float16)
    graph = b.finish({"y": b.matmul(b.input("x", np.float32, (3, 200)), b.cast(weights, np.float32))})
    assert nf.export(graph, tmp_path / "a.onnx").check.tolerance == 1e-4
