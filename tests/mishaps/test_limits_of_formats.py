"""The limits hold whichever reader the request comes through."""

import json
import zipfile

import numpy as np
import pytest

import netfold as nf
from netfold.formats.nf import write_container
from netfold.ir.text import format_graph
from tests.mishaps.test_limits import BYTES, VAST, model, taking_little_memory

SIDE = 10**7


def assert_refused(path, words, **options):
    """The first load imports the reader, which is no part of the cost."""
    with pytest.raises(nf.NetfoldError, match=f"{path.name}.*{words}"):
        nf.load(path, **options)
    with taking_little_memory(), pytest.raises(nf.NetfoldError):
        nf.load(path, **options)


@pytest.mark.parametrize(
    ("made", "words"),
    [(model("y = Expand(x, n)", n=[1, 1, 777]), "Expand y"), (model("y = Relu(x)", "float[777] x"), "('x'|Relu y)")],
    ids=["layer", "input"],
)
def test_nf(tmp_path, made, words):
    write_container(tmp_path / "tiny", format_graph(nf.load(made)).replace("777", str(VAST)), [])
    assert_refused(tmp_path / "tiny", f"{words}.*{BYTES}")


def _constant(name, *numbers):
    shape = f"dim {{ size: {len(numbers)} }}" if len(numbers) > 1 else ""
    tensor = f"dtype: DT_INT64 tensor_shape {{ {shape} }} int64_val: {list(numbers)}"
    return _node(name, "Const", "", dtype="type: DT_INT64", value=f"tensor {{ {tensor} }}")


def _node(name, op, inputs, **attributes):
    listed = " ".join(f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attributes.items())
    return f"node {{ name: '{name}' op: '{op}' input: {inputs.split()} {listed} }}\n"


def _input(*shape, dtype="FLOAT"):
    sizes = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return _node("x", "Placeholder", "", dtype=f"type: DT_{dtype}", shape=f"shape {{ {sizes} }}")


def _filled(size):
    tensor = f"tensor {{ dtype: DT_INT64 tensor_shape {{ dim {{ size: {size} }} }} int64_val: [1, 2] }}"
    return _node("w", "Const", "", dtype="type: DT_INT64", value=tensor)


GRAPHS = {
    "input": _input(VAST) + _node("y", "Relu", "x"),
    "constant": _filled(VAST) + _node("y", "Neg", "w"),
    "constant, 80 GB": _filled(10**10) + _node("y", "Neg", "w"),
    "Fill": _constant("a", 1) + _constant("n", SIDE, SIDE) + _node("y", "Fill", "n a"),
    "Tile": _input(1, 1) + _constant("n", SIDE, SIDE) + _node("y", "Tile", "x n"),
    "Range": _constant("a", 1) + _constant("n", VAST) + _node("y", "Range", "a n a"),
    "Resize": _input(1, 2, 2, 1) + _constant("n", 10**9, 10**9) + _node("y", "ResizeNearestNeighbor", "x n"),
    "OneHot": _input(1, dtype="INT64") + _constant("n", VAST) + _constant("a", 1) + _node("y", "OneHot", "x n a a"),
    "Split": _input(10**9) + _constant("a", 0) + _node("y", "Split", "a x", num_split=f"i: {10**9}"),
    "Unpack": _input(10**9) + _node("y", "Unpack", "x", num=f"i: {10**9}"),
    "sizes": _input(1)
    + _constant("n", 10**5, 10**5)
    + _constant("one", 1)
    + _node("s", "Fill", "n one")
    + _node("y", "Reshape", "x s"),
}


@pytest.mark.full
@pytest.mark.parametrize("case", GRAPHS)
def test_graph_def(tmp_path, case):
    pytest.importorskip("tensorboard")
    (tmp_path / "tiny").write_text(GRAPHS[case])
    assert_refused(tmp_path / "tiny", "'[xwy]'.*limit is")


@pytest.mark.full
@pytest.mark.parametrize("case", ["input", "FILL", "TILE", "PAD", "RESIZE_BILINEAR", "UNPACK", "sizes"])
@pytest.mark.parametrize("schema", ["TFLITE", "CIRCLE"])
def test_flatbuffer(tmp_path, case, schema):
    pytest.importorskip("ai_edge_litert")
    from netfold.formats import tflite
    from tests.tflite.building import Net, constant, floats, result

    net, x, vast = Net(getattr(tflite, schema)), floats(1, 1), constant([SIDE, SIDE])
    match case:
        case "input":
            net.op("RELU", x)
            net.graph.tensors[0].shape = [SIDE, SIDE]
        case "FILL":
            net.op(case, vast, floats())
        case "TILE":
            net.op(case, x, vast)
        case "PAD":
            net.op(case, x, constant([[SIDE, 0], [0, SIDE]]))
        case "RESIZE_BILINEAR":
            net.op(case, floats(1, 2, 2, 1), vast, options="ResizeBilinear")
        case "UNPACK":
            net.op(case, x, options="Unpack", num=10**9)
            net.graph.tensors[0].shape = [10**9, 1]
        case "sizes":
            net.op("RESHAPE", x, net.op("FILL", constant([10**9]), constant(1), out=result(np.int32)))
    (tmp_path / "tiny").write_bytes(net.bytes())
    assert_refused(tmp_path / "tiny", "'t.'.*(limit is|1000000000)")


@pytest.mark.full
def test_pytorch(tmp_path):
    torch = pytest.importorskip("torch")

    class Outer(torch.nn.Module):
        def forward(self, x):
            return x.expand(10_000_000, 10_000_000) + 1

    torch.export.save(torch.export.export(Outer().eval(), (torch.ones(1),)), tmp_path / "tiny.pt2")
    assert_refused(tmp_path / "tiny.pt2", f"expand.*{BYTES}")
    torch.jit.script(Outer().eval()).save(tmp_path / "tiny.pt")
    with pytest.raises(nf.LimitError, match=f"tiny.pt.*expand.*{BYTES}"):
        nf.load(tmp_path / "tiny.pt", shapes={"x": [1]})
    with pytest.raises(nf.LimitError, match=f"input 'x'.*{BYTES}"):
        nf.load(tmp_path / "tiny.pt", shapes={"x": [SIDE, SIDE]})


@pytest.mark.full
def test_keras(tmp_path):
    from tests.mishaps.formats import keras_model

    keras_model().save(tmp_path / "small.keras")
    with zipfile.ZipFile(tmp_path / "small.keras") as small, zipfile.ZipFile(tmp_path / "tiny", "w") as tiny:
        config = json.loads(small.read("config.json"))
        config["config"]["layers"][-1]["config"]["units"] = VAST
        for name in small.namelist():
            tiny.writestr(name, json.dumps(config) if name == "config.json" else small.read(name))
    with pytest.raises(nf.NetfoldError, match=f"tiny.*{VAST}"):
        nf.load(tmp_path / "tiny")
