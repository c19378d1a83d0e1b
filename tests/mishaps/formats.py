"""One small model, relu(x @ WEIGHTS) for x of shape [2, 3], in each format that netfold reads."""

import onnx
import pytest

import netfold as nf
from tests.api.models import WEIGHTS, dense

SHAPE = {"x": (2, 3)}


def _exported(path):
    nf.export(dense(), path, shapes=SHAPE, check=False)


def _flatbuffer(path):
    pytest.importorskip("ai_edge_litert")
    _exported(path)


def _pytorch(path):
    torch = pytest.importorskip("torch")

    class Dense(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weights", torch.tensor(WEIGHTS))

        def forward(self, x):
            return torch.relu(x @ self.weights)

    module, examples = Dense().eval(), (torch.ones(2, 3),)
    if path.suffix == ".pt2":
        torch.export.save(torch.export.export(module, examples), path)
    else:
        torch.jit.trace(module, examples).save(path)


def graph_def():
    """In TensorBoard's copy of the schema."""
    graph = pytest.importorskip("tensorboard.compat.proto.graph_pb2").GraphDef()
    x = graph.node.add(name="x", op="Placeholder").attr
    tensor = graph.node.add(name="w", op="Const").attr["value"].tensor
    graph.node.add(name="t", op="MatMul", input=["x", "w"])
    graph.node.add(name="y", op="Relu", input=["t"])
    tensor.dtype, tensor.tensor_content = 1, WEIGHTS.tobytes()
    for shape, sizes in ((x["shape"].shape, SHAPE["x"]), (tensor.tensor_shape, WEIGHTS.shape)):
        for size in sizes:
            shape.dim.add(size=size)
    for node in graph.node:
        node.attr["T" if node.input else "dtype"].type = 1
    return graph


def _saved_model(path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.kernel = tf.Variable(WEIGHTS)
    call = tf.function(lambda x: tf.nn.relu(x @ module.kernel), autograph=False)
    tf.saved_model.save(module, str(path), call.get_concrete_function(tf.TensorSpec(SHAPE["x"], name="x")))


def keras_model():
    keras = pytest.importorskip("tensorflow").keras
    model = keras.Sequential([keras.Input([3], 2, name="x"), keras.layers.Dense(4, "relu", use_bias=False)])
    model.set_weights([WEIGHTS])
    return model


WRITERS = {
    "onnx": lambda path: onnx.save(dense(), path),
    "nf": _exported,
    "tflite": _flatbuffer,
    "circle": _flatbuffer,
    "pt2": _pytorch,
    "torchscript": _pytorch,
    "pb": lambda path: path.write_bytes(graph_def().SerializeToString()),
    "pbtxt": lambda path: path.write_text(str(graph_def())),
    "saved_model": _saved_model,
    "keras": lambda path: keras_model().save(path),
}
FORMATS = [pytest.param(name, marks=[] if name in ("onnx", "nf") else pytest.mark.full) for name in WRITERS]
