"""The two files as a whole: names, batches, float16, refusals, and the lines that call them."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.errors import CompileError, InputError
from netfold.ops import GraphBuilder
from netfold.verification.runners.ncnn import load
from tests.ncnn.running import check, exported, feeds_for, graph_of, random

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

CONV = ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1)))


def convolving(weights, batch=1):
    return graph_of(lambda b, x: b.emit(CONV, x, b.constant(weights)), (batch, weights.shape[1], 5, 6))


def follow_usage(written, folder, feeds, monkeypatch):
    monkeypatch.chdir(folder)
    scope = {"feeds": feeds}
    exec("\n".join(written.usage), scope)
    return scope["outputs"]


def awkward_graph():
    b = GraphBuilder()
    names = ["a b", "a_b", "", "é" * 200, "it's\n", "unused", "0=1"]
    inputs = [b.input(name, np.float32, (1, 3)) for name in names]
    total = b.add(
        b.add(b.add(inputs[0], b.mul(inputs[1], 2)), b.sub(inputs[2], inputs[3])), b.mul(inputs[4], inputs[6])
    )
    return b.finish(
        {"": total, "twin": total, "a_b": inputs[1], "later": b.mul(total, 3), "fixed": b.constant(random(2))}
    )


def test_awkward_names_and_ends(tmp_path, monkeypatch):
    graph = awkward_graph()
    check(graph, tmp_path)
    written, run = exported(graph, tmp_path)
    stored = [port.stored_name for port in written.ports]
    assert stored[:3] == ["a_b_1", "a_b", "in2"] and stored[-5:] == ["out0", "twin", "a_b_2", "later", "fixed"]
    assert "the input 'a b' is the blob 'a_b_1'" in written.notes
    feeds = feeds_for(graph)
    np.testing.assert_equal(follow_usage(written, tmp_path, feeds, monkeypatch), run(feeds))


@pytest.mark.parametrize("shape", [(), (5,), (1, 5), (3, 5), (1, 2, 3, 4, 5), ("n", 2, 3, 4, 5)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_usage_runs(shape, dtype, tmp_path, monkeypatch):
    graph = graph_of(lambda b, x: b.transpose(x, reversed(range(x.rank))), shape, dtype=dtype)
    array = np.asarray(100 * feeds_for(graph, n=2)["x0"]).astype(dtype)
    outputs = follow_usage(exported(graph, tmp_path)[0], tmp_path, {"x0": array}, monkeypatch)
    assert outputs["y0"].shape == array.T.shape
    np.testing.assert_array_equal(outputs["y0"], array.T)


@pytest.mark.parametrize("batch", [1, 3, "n"])
def test_only_a_batch_needs_a_batched_mat(batch, tmp_path):
    def build(b, x):
        y = b.emit(CONV, x, b.constant(random(4, 3, 3, 3)))
        along = b.concat([y, b.pad(y, [(1, 2), (0, 0), (0, 0), (0, 0)], value=3)], 0)
        return y, along, b.reduce("mean", y, [0]), b.transpose(y, (2, 1, 0, 3)), b.slice_axis(along, 0, 1, 2)

    graph = graph_of(build, (batch, 3, 5, 6))
    for size in (1, 2, 5):
        check(graph, tmp_path, n=size)
    written, _ = exported(graph, tmp_path)
    reshapes = [line for line in (tmp_path / "model.param").read_text().splitlines() if line.startswith("Reshape")]
    assert any(" 12=" in line for line in reshapes) == any("batch" in note for note in written.notes) == (batch != 1)
    assert ("batch_index" in "".join(written.usage)) == (batch != 1)


def test_float16_halves_the_weights(tmp_path):
    graph = convolving(random(15, 7, 3, 3))
    exact = exported(graph, tmp_path)[1](feeds_for(graph))["y0"]
    written, run = exported(graph, tmp_path, fp16=True)
    assert (tmp_path / "model.bin").stat().st_size == 4 + 2 * (15 * 7 * 9 + 1)
    assert 1e-5 < np.abs(run(feeds_for(graph))["y0"] - exact).max() < 2e-2
    assert written.notes == ("1 of the weights are rounded to float16",)


def test_a_weight_beyond_float16_stays(tmp_path):
    graph = convolving(random(4, 3, 3, 3) * 1e5)
    exact = exported(graph, tmp_path)[1](feeds_for(graph))
    written, run = exported(graph, tmp_path, fp16=True)
    np.testing.assert_equal(run(feeds_for(graph)), exact)
    assert "leave the range of float16" in written.notes[-1]


def test_a_float16_model_runs_in_float32(tmp_path):
    weights = random(4, 3, 3, 3).astype(np.float16)
    graph = graph_of(lambda b, x: b.emit(CONV, x, b.constant(weights)), (1, 3, 5, 6), dtype=np.float16)
    assert check(graph, tmp_path, {"x0": random(1, 3, 5, 6).astype(np.float16)}, 2e-3) == {"Convolution": 1}


def test_bytes_that_are_only_cast_are_fed_as_floats(tmp_path):
    graph = graph_of(lambda b, x: b.mul(b.cast(x, np.float32), 0.5), (1, 256), dtype=np.uint8)
    assert check(graph, tmp_path, {"x0": np.arange(256, dtype=np.uint8)[None]}) == {"BinaryOp": 1}


def test_one_refusal_names_every_layer_and_leaves_the_old_files(tmp_path):
    b = GraphBuilder()
    x, count = b.input("x", np.float32, (1, 4, 4)), b.input("count", np.int64, (3,))
    results = {}
    for origin, make in {
        "first/det": lambda: b.emit(ops.Determinant(), x),
        "fine": lambda: b.mul(x, 2),
        "second/det": lambda: b.emit(ops.Determinant(), b.add(x, 1)),
        "counter": lambda: b.add(count, 1),
        "six axes": lambda: b.reshape(x, (1, 2, 2, 2, 2, 1)),
    }.items():
        b.origin = origin
        results[origin] = make()
    for name in ("m.param", "m.bin"):
        (tmp_path / name).write_text("old")
    with pytest.raises(nf.UnsupportedError) as refusal:
        nf.export(b.finish(results), tmp_path / "m.param", force=True)
    assert sorted(str(refusal.value).splitlines()[1:]) == [
        "  add at 'counter': ncnn computes in float32 only, and not in int64",
        "  determinant at 'first/det', 'second/det': ncnn has no such layer",
        "  output at 'six axes': a Mat has at most four axes and a batch",
    ]
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old", "old"]


def test_a_refusal_for_a_dynamic_size_names_the_mend(tmp_path):
    def build(b, x):
        return b.pad(x, [(0, 0), (x.shape[1], 0)])

    with pytest.raises(nf.UnsupportedError, match="--shape"):
        exported(graph_of(build, (1, "w")), tmp_path)
    assert not list(tmp_path.iterdir())
    check(graph_of(build, (1, 5)), tmp_path)


def test_the_runner_raises_on_a_failure(tmp_path):
    written, run = exported(graph_of(lambda b, x: x, (1, 2), dtype=np.int64), tmp_path)
    with pytest.raises(InputError, match="int32"):
        run({"x0": np.array([[1, 2**31]])})
    written, _ = exported(convolving(random(4, 3, 3, 3)), tmp_path)
    (tmp_path / "model.bin").write_bytes(bytes(8))
    with pytest.raises(CompileError, match=r"model\.bin"):
        load(tmp_path / "model.param", written.ports)
