"""Real files, and files from TensorFlow's converter."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert")

from ai_edge_litert.interpreter import Interpreter, OpResolverType

import netfold as nf
from benchmarks.tflite_zoo import MEDIAPIPE
from netfold.formats.tflite import TFLITE
from netfold.importers.tflite.reader import read_file
from netfold.verification.comparison import compare_outputs
from netfold.verification.litert import open_litert
from tests.tflite.building import assert_alike, compare, floats

pytestmark = pytest.mark.full

SHARED = Path(__file__).parents[3] / "shared/models"


@pytest.mark.parametrize("model", MEDIAPIPE.values(), ids=MEDIAPIPE)
def test_mediapipe_matches_litert(model):
    graph, feeds = nf.load(model.path()), model.feeds()
    actual, expected = nf.compile(graph, "cpu").run(feeds), open_litert(model.path(), graph).run(feeds)
    assert max(np.ptp(array) for array in expected.values()) > 0.5
    assert all(comparison.ok for comparison in compare_outputs(actual, expected, 1e-4))


def _with_layers_apart(path):
    """The file with each layer's input as an input of its own, and for each of those the tensor that it replaces."""
    model = read_file(path).table
    graph, replaced = model.subgraphs[0], {}
    computed = {int(index) for operator in graph.operators for index in operator.outputs}
    for index in sorted(computed):
        twin = TFLITE.TensorT()
        vars(twin).update(vars(graph.tensors[index]), name=f"fed {index}", shapeSignature=None)
        replaced[index] = len(graph.tensors)
        graph.tensors.append(twin)
    for operator in graph.operators:
        operator.inputs = [replaced.get(int(index), index) for index in operator.inputs]
    fed = [*map(int, graph.inputs), *replaced]
    graph.inputs, graph.outputs, model.signatureDefs = [*graph.inputs, *replaced.values()], list(replaced), None
    return TFLITE.serialise(model), fed, list(replaced)


@pytest.mark.parametrize(
    "name", ["kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "mobilenet_v2_quantized_1x3x224x224"]
)
def test_each_int8_layer_is_within_a_step(name):
    path = SHARED / f"{name}.tflite"
    if not path.exists():
        pytest.skip(f"{path.name} is not beside the repository")
    settings = {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF, "experimental_preserve_all_tensors": True}
    interpreter = Interpreter(str(path), **settings)
    interpreter.allocate_tensors()
    (entry,) = interpreter.get_input_details()
    interpreter.set_tensor(entry["index"], np.random.default_rng(0).integers(-128, 128, entry["shape"], np.int8))
    interpreter.invoke()
    data, fed, computed = _with_layers_apart(path)
    graph = nf.load(data)
    feeds = {value.name: interpreter.get_tensor(index) for value, index in zip(graph.inputs, fed)}
    expected = {output.name: interpreter.get_tensor(index) for output, index in zip(graph.outputs, computed)}
    assert len(expected) > 10
    assert_alike(nf.compile(graph, "cpu").run(feeds), expected, steps=1)


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def converted(tf, function, optimizations=(), **shapes):
    holder = tf.Module()
    specs = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    holder.function = tf.function(function, input_signature=specs, autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([holder.function.get_concrete_function()], holder)
    converter.optimizations = list(optimizations)
    data = converter.convert()
    return data, {operator.name for graph in read_file(data).subgraphs for operator in graph.operators}


def test_converted_control_flow_with_a_signature(tf):
    matrix = floats(4, 4).array

    def function(rows, gate):
        def turn(step, x):
            return step + 1, tf.tanh(x @ matrix + tf.reduce_mean(rows[step]))

        _, y = tf.while_loop(lambda step, x: step < tf.shape(rows)[0], turn, (0, rows))
        return {"mixed": tf.cond(gate > 0, lambda: tf.exp(y), lambda: tf.nn.softmax(y @ matrix))}

    data, names = converted(tf, function, rows=(None, 4), gate=())
    assert {"WHILE", "IF"} <= names
    feeds = [{"rows": floats(count, 4).array, "gate": np.array(gate, np.float32)} for count, gate in ((3, 1), (5, -1))]
    assert [output.name for output in compare(data, *feeds).outputs] == ["mixed"]


def test_converted_sparse_weights(tf):
    matrix = floats(64, 32).array * (floats(16, 32).array > 1.4).repeat(4, 0)
    kernel = floats(1, 1, 32, 16).array * (floats(1, 1, 32, 16).array > 1.4)

    def function(x):
        return tf.nn.conv2d(tf.reshape(x @ matrix, (1, 2, 3, 32)), kernel, 1, "SAME")

    data, _ = converted(tf, function, [tf.lite.Optimize.EXPERIMENTAL_SPARSITY], x=(6, 64))
    assert sum(tensor.table.sparsity is not None for tensor in read_file(data).subgraphs[0].tensors) == 2
    compare(data, {"x": floats(6, 64).array}, reference=False)
