"""A file fails at sizes that its graph did not allow for, and the lines that call it are right."""

import subprocess
import sys

import numpy as np
import pytest

import netfold as nf
from netfold import exporting, ops
from netfold.exporters import ExportOptions
from netfold.verification.child import run_in_child
from netfold.verification.runners import RUNNERS
from tests.api import models
from tests.cases.building import rand
from tests.export.running import in_onnx_runtime

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.full
Dim = torch.export.Dim
every_format = pytest.mark.parametrize("suffix", [".onnx", ".param", ".tflite", ".circle"])


def module_of(forward):
    return type("Model", (torch.nn.Module,), {"forward": forward})().eval()


def written_runner(graph, path):
    """A function from feeds to outputs, with nothing between them and the runtime."""
    written = exporting._write(graph, path, path, ExportOptions(), None)
    if path.suffix == ".onnx":
        return lambda feeds: in_onnx_runtime(path, feeds)
    return lambda feeds: list(run_in_child(RUNNERS[path.suffix], path, written.ports, [feeds])[0].values())


def sequences(*lengths):
    return {name: rand(length, 1, length, 4) for name, length in zip("xy", lengths)}


BRANCHES = {
    "least": (lambda self, x: x * 2 if x.shape[1] > 16 else x - 1, Dim.DYNAMIC, [32], [17], [16]),
    "most": (lambda self, x: x * 2 if x.shape[1] <= 40 else x - 1, Dim.DYNAMIC, [32], [40], [41]),
    "even": (lambda self, x: x * 2 if x.shape[1] % 2 == 0 else x - 1, Dim.DYNAMIC, [32], [6], [7]),
    "fixed unasked": (lambda self, x: x * 2 if x.shape[1] == 32 else x - 1, Dim.AUTO, [32], [32], [8]),
    "tied unasked": (
        lambda self, x, y: x * y.amax() if x.shape[1] == y.shape[1] else x - 1,
        *(Dim.AUTO, [8, 8], [5, 5], [5, 6]),
    ),
}


@every_format
@pytest.mark.parametrize("name", BRANCHES)
def test_a_file_fails_where_the_trace_took_another_branch(name, suffix, tmp_path):
    forward, hint, traced, inside, outside = BRANCHES[name]
    module = module_of(forward)
    graph = nf.load(module, example_inputs=sequences(*traced), dynamic_shapes=[{1: hint}] * len(traced))
    run, feeds = written_runner(graph, tmp_path / f"m{suffix}"), sequences(*inside)
    np.testing.assert_allclose(run(feeds)[0], module(*map(torch.from_numpy, feeds.values())), 1e-5)
    with pytest.raises(nf.NetfoldError):
        run(sequences(*outside))


@pytest.mark.parametrize("suffix", [".param", ".tflite", ".circle"])
def test_a_file_fails_where_the_source_would_broadcast(suffix, tmp_path):
    text = "(float[1, n, 4] x, float[1, m, 4] y) => (float[1, k, 4] z) { s = Add(x, y) z = Concat<axis=2>(s, s) }"
    run = written_runner(nf.load(models.parse(text)), tmp_path / f"m{suffix}")
    assert run(sequences(3, 3))[0].shape == (1, 3, 8)
    with pytest.raises(nf.NetfoldError):
        run(sequences(1, 3))


def test_ncnn_fails_where_a_mirrored_border_is_wider_than_its_axis(tmp_path):
    module = module_of(lambda self, x: torch.nn.functional.pad(x.transpose(1, 2), (3, 0), "reflect"))
    run = written_runner(nf.load(module, shapes={"x": [1, "length", 4]}), tmp_path / "m.param")
    assert run(sequences(4))[0].shape == (1, 4, 7)
    with pytest.raises(nf.NetfoldError):
        run(sequences(3))


def printed_lines(report, folder, feeds):
    """Their outputs, or None if they raise."""
    np.savez(folder / "feeds.npz", **feeds)
    lines = ["import numpy", "feeds = dict(numpy.load('feeds.npz'))", *report.usage, "numpy.savez('y.npz', **outputs)"]
    status = subprocess.run([sys.executable, "-c", "\n".join(lines)], cwd=folder, capture_output=True).returncode
    assert status >= 0
    return None if status else dict(np.load(folder / "y.npz"))


@pytest.mark.parametrize("suffix", [".param", ".tflite", ".circle"])
def test_the_printed_lines_take_any_array_of_the_right_shape(suffix, tmp_path):
    b = ops.GraphBuilder()
    image, ids = b.input("image", np.float32, (1, 3, 64, 64)), b.input("ids", np.int64, (1, 5000))
    graph = b.finish({"y": b.mul(image, 2), "rows": b.gather(b.constant(rand(0, 3000, 4)), ids, 0)})
    report = nf.export(graph, tmp_path / f"m{suffix}", check=False)
    feeds = {"image": np.asfortranarray(rand(0, 1, 3, 64, 64)), "ids": np.arange(5000)[None] % 3000}
    np.testing.assert_equal(printed_lines(report, tmp_path, feeds), nf.compile(graph, "ref").run(feeds))
    assert printed_lines(report, tmp_path, feeds | {"image": rand(0, 1, 3, 8, 8)}) is None
    if suffix == ".param":
        assert printed_lines(report, tmp_path, feeds | {"ids": feeds["ids"] + 1}) is None


INTEGER_USES = {
    "cast": lambda b, n: b.mul(b.cast(n, np.float32), 0.5),
    "shifted": lambda b, n: b.cast(b.add(n, 3), np.float32),
    "compared with a negative": lambda b, n: b.cast(b.pointwise("equal", n, -100), np.float32),
    "not zero": lambda b, n: b.cast(b.cast(n, bool), np.float32),
    "positive": lambda b, n: b.cast(b.less(0, n), np.float32),
    "summed": lambda b, n: b.cast(b.reduce("sum", n, [1]), np.float32),
}


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
@pytest.mark.parametrize("use", INTEGER_USES)
def test_ncnn_clamps_no_integer_input(use, dtype, tmp_path):
    b = ops.GraphBuilder()
    graph = b.finish({"y": INTEGER_USES[use](b, b.input("n", dtype, (1, 7)))})
    feeds = {"n": np.array([[-100, -1, 0, 1, 2047, 2048, 24000]], dtype)}
    assert nf.export(graph, tmp_path / "m.param", feeds=feeds).error == 0


def test_ids_keep_their_whole_range_where_they_are_also_numbers(tmp_path):
    b = ops.GraphBuilder()
    ids = b.input("ids", np.int64, (1, 3))
    rows = b.gather(b.constant(rand(0, 5000, 2)), ids, 0)
    graph = b.finish({"y": b.add(rows, b.unsqueeze(b.cast(ids, np.float32), [2]))})
    assert nf.export(graph, tmp_path / "m.param", feeds={"ids": [[0, 2048, 4999]]}).error == 0
