"""An index out of range is an error that names the layer, wherever the source's own runtime makes it one."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from netfold.ops.strict_indices import strict, strict_coordinates
from tests.cases.building import build, op
from tests.tflite.building import constant, fed, floats, single, weights

TABLE = np.arange(15, dtype=np.float32).reshape(5, 3)
TARGETS = ("cpu", "ref")


def assert_refused(graph, layer, bad_indices, shape=(2,), dtype=np.int64, expected=None):
    """The graph's first input takes two indices into 5 rows. It still works after each refusal."""
    for target in TARGETS:
        program = nf.compile(graph, target, threads=1)
        others = [np.ones(value.shape, value.dtype) for value in graph.inputs[1:]]
        good = program(np.array([4, 0], dtype).reshape(shape), *others)
        for index in bad_indices:
            with pytest.raises(nf.InputError, match=f"index {index} is out of range .* size 5 in layer .*{layer}"):
                program(np.array([0, index], dtype).reshape(shape), *others)
        np.testing.assert_array_equal(program(np.array([4, 0], dtype).reshape(shape), *others), good)
        if expected is not None:
            np.testing.assert_array_equal(good, expected)


@pytest.mark.parametrize(
    ("kind", "operands", "shape"),
    [
        ("Gather", "table i", (2,)),
        ("GatherElements", "table i", (2, 1)),
        ("GatherND", "table i", (2, 1)),
        ("ScatterElements", "table i column", (2, 1)),
        ("ScatterND", "table i rows", (2, 1)),
    ],
)
def test_onnx(kind, operands, shape):
    constants = {"table": TABLE, "column": TABLE[:2, :1], "rows": TABLE[:2]}
    case = build([op(kind, operands, "y", name="lookup")], {"i": np.zeros(shape, np.int64)}, constants, "y")
    assert_refused(nf.load(case.model), "lookup", (5, -6, 2**32), shape)


def test_one_hot_of_onnx_turns_nothing_on_as_its_definition_says():
    constants = {"depth": np.array(3), "values": np.array([0, 1], np.float32)}
    case = build([op("OneHot", "i depth values", "y")], {"i": np.array([3, -4, -1])}, constants, "y")
    for target in TARGETS:
        assert nf.compile(case.model, target)(case.feeds["i"]).tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]


def embedding(dtype=np.int32):
    b = ops.GraphBuilder()
    indices = b.input("i", dtype, (2,))
    b.origin = "words"
    return b.finish({"y": b.gather(b.constant(TABLE), strict(b, indices, 5), 0)})


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_strict_indices_do_not_count_from_the_end(dtype):
    assert_refused(embedding(dtype), "words", (-1, -5, 5, np.iinfo(dtype).min), dtype=dtype, expected=TABLE[[4, 0]])


@pytest.mark.parametrize("target", TARGETS)
def test_each_coordinate_has_its_own_size_and_a_constant_fails_when_it_runs(target):
    b = ops.GraphBuilder()
    x, at = b.input("x", np.float32, (symbol("rows"), 3)), b.input("at", np.int32, (symbol("count"), 2))
    program = nf.compile(b.finish({"y": b.emit(ops.GatherND(), x, strict_coordinates(b, at, x.shape))}), target)
    assert program(TABLE, [[4, 2], [0, 1]]).tolist() == [14, 1] and program(TABLE, np.zeros((0, 2))).size == 0
    for coordinates, size in ([-1, 0], 5), ([0, -1], 3):
        with pytest.raises(nf.InputError, match=f"index -1 is out of range for an axis of size {size}"):
            program(TABLE, [coordinates])
    b = ops.GraphBuilder()
    x = b.input("x", np.float32, TABLE.shape)
    program = nf.compile(b.finish({"y": b.gather(x, strict(b, b.constant([-1]), 5), 0)}), target)
    with pytest.raises(nf.InputError, match="index -1 is out of range"):
        program(TABLE)


def test_a_stored_graph_keeps_the_check(tmp_path):
    nf.export(embedding(), tmp_path / "model.nf")
    assert_refused(nf.load(tmp_path / "model.nf"), "words", [-1], dtype=np.int32)


@pytest.mark.parametrize("suffix", ["onnx", pytest.param("tflite", marks=pytest.mark.full), "param"])
def test_other_formats_get_the_plain_lookup(suffix, tmp_path):
    b = ops.GraphBuilder()
    plain = b.finish({"y": b.gather(b.constant(TABLE), b.input("i", np.int32, (2,)), 0)})
    reports = [nf.export(graph, tmp_path / f"model.{suffix}", check=False) for graph in (embedding(), plain)]
    assert reports[0].ops_after == reports[1].ops_after


TFLITE = {
    "GATHER": lambda: single("GATHER", weights(5, 3), fed([0, 1]), options="Gather"),
    "GATHER_ND": lambda: single("GATHER_ND", weights(5, 3), fed([[0], [1]])),
    "EMBEDDING_LOOKUP": lambda: single("EMBEDDING_LOOKUP", fed([0, 1]), weights(5, 3)),
    "SCATTER_ND": lambda: single("SCATTER_ND", fed([[0], [1]]), floats(2, 3), constant([5, 3])),
}


@pytest.mark.full
@pytest.mark.parametrize("name", TFLITE)
def test_tflite(name):
    interpreters = pytest.importorskip("ai_edge_litert.interpreter")
    data = TFLITE[name]().bytes()
    graph, peer = nf.load(data), interpreters.Interpreter(model_content=data)
    shape = graph.inputs[0].shape
    peer.allocate_tensors()
    peer.set_tensor(peer.get_input_details()[0]["index"], np.array([0, -1], np.int32).reshape(shape))
    with pytest.raises(RuntimeError):
        peer.invoke()
    assert_refused(graph, graph.outputs[0].name, (-1, 5), shape, np.int32)


@pytest.mark.full
def test_tensorflow():
    tf = pytest.importorskip("tensorflow")
    for layer in (
        lambda i: tf.gather(TABLE, i, name="lookup"),
        lambda i: tf.gather(TABLE.T[:2], i, batch_dims=1, name="lookup"),
        lambda i: tf.gather_nd(TABLE, i[:, None], name="lookup"),
        lambda i: tf.scatter_nd(i[:, None], TABLE[:2], TABLE.shape, name="lookup"),
        lambda i: tf.tensor_scatter_nd_add(TABLE, i[:, None], TABLE[:2], name="lookup"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            layer(tf.constant([0, -1]))
        with tf.Graph().as_default() as source:
            tf.identity(layer(tf.compat.v1.placeholder(tf.int32, (2,))), "y")
        graph = nf.load(source.as_graph_def().SerializeToString(), outputs=["y"])
        assert_refused(graph, "lookup", (-1, 5), dtype=np.int32, expected=layer(tf.constant([4, 0])))


@pytest.mark.full
def test_pytorch():
    torch = pytest.importorskip("torch")
    table, functional = torch.tensor(TABLE), torch.nn.functional

    def load(layer):
        class Model(torch.nn.Module):
            def forward(self, i):
                return layer(i)

        return nf.load(Model().eval(), example_inputs=(torch.tensor([0, 1]),))

    for name, layer in {
        "embedding": lambda i: functional.embedding(i, table),
        "embedding_bag": lambda i: functional.embedding_bag(i[None], table, mode="sum"),
        "index_select": lambda i: table.index_select(0, i),
        "gather": lambda i: table.gather(0, i[:, None].expand(2, 3)),
        "scatter": lambda i: table.scatter(0, i[:, None], 7.0),
        "index_add": lambda i: table.index_add(0, i, table[:2], alpha=3),
        "index_copy": lambda i: table.index_copy(0, i, table[1:3]),
    }.items():
        with pytest.raises((IndexError, RuntimeError)):
            layer(torch.tensor([0, -1]))
        assert_refused(load(layer), name, (-1, 5), expected=layer(torch.tensor([4, 0])))
    assert_refused(load(lambda i: table[i]), "index", (-6, 5))
    one_hot = nf.compile(load(lambda i: functional.one_hot(i, 5)))
    for index in (-1, 5):
        with pytest.raises(nf.InputError, match=r"layer .*\(one_hot: Class values"):
            one_hot([0, index])
