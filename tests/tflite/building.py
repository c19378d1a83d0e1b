"""Small files, written with the schema's object API so that each holds exactly the op and options asked for."""

from dataclasses import dataclass, replace

import numpy as np

import netfold as nf
from netfold.formats.tflite import TFLITE
from netfold.verification.litert import open_litert


@dataclass(frozen=True)
class Spec:
    """A tensor. `kind` is "fed", "constant" or "variable". `free` lists the axes of symbolic size."""

    array: np.ndarray
    kind: str = "fed"
    scale: object = None
    zero: object = 0
    axis: int = 0
    free: tuple = ()

    def quantized(self, scale, zero=0, axis=0):
        return replace(self, scale=scale, zero=zero, axis=axis)

    @property
    def fixed(self):
        return replace(self, kind="constant")


def _random(shape):
    _random.count = getattr(_random, "count", 0) + 1
    return np.random.default_rng([_random.count, *shape])


def floats(*shape, low=-2.0, high=2.0, free=()):
    return Spec(np.asarray(_random(shape).uniform(low, high, shape), np.float32), free=free)


def integers(*shape, low=-9, high=10, dtype=np.int32):
    return Spec(np.asarray(_random(shape).integers(low, high, shape), dtype))


def flags(*shape):
    return integers(*shape, low=0, high=2, dtype=bool)


def weights(*shape):
    return floats(*shape, low=-0.7, high=0.7).fixed


def fed(values, dtype=np.int32):
    return Spec(np.array(values, dtype))


def constant(values, dtype=np.int32):
    return fed(values, dtype).fixed


def state(*shape):
    return Spec(np.zeros(shape, np.float32), "variable")


def result(dtype=np.float32, *shape):
    return Spec(np.zeros(shape, dtype), "computed")


class Net:
    """A subgraph, and for the first one the model. Tensors are numbers."""

    def __init__(self, schema=TFLITE, parent=None):
        self.schema, self.feeds, self.ops = schema, {}, parent.ops if parent else []
        self.model = parent.model if parent else schema.ModelT()
        if parent is None:
            self.model.version, self.model.buffers = schema.version, [schema.BufferT()]
            self.model.subgraphs, self.model.operatorCodes = [], []
        self.graph, self.number = schema.SubGraphT(), len(self.model.subgraphs)
        self.graph.tensors, self.graph.inputs, self.graph.outputs, self.graph.operators = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def nested(self):
        return Net(self.schema, self)

    def table(self, name, /, **fields):
        table = getattr(self.schema, name + "T")()
        assert fields.keys() <= vars(table).keys()
        vars(table).update(fields)
        return table

    def tensor(self, spec):
        if not isinstance(spec, Spec):
            return -1 if spec is None else spec
        array, index = spec.array, len(self.graph.tensors)
        tensor = self.table("Tensor", name=f"t{index}", shape=list(array.shape), isVariable=spec.kind == "variable")
        tensor.type = self.schema.tensor_type(array.dtype)
        if spec.free:
            tensor.shapeSignature = [-1 if axis in spec.free else size for axis, size in enumerate(array.shape)]
        if spec.scale is not None:
            scale = np.ravel(spec.scale).tolist()
            fields = {"scale": scale, "zeroPoint": [spec.zero] * len(scale), "quantizedDimension": spec.axis}
            tensor.quantization = self.table("QuantizationParameters", **fields)
        if spec.kind == "constant":
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(self.table("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        if spec.kind == "fed":
            self.graph.inputs.append(index)
            self.feeds[tensor.name] = array
        self.graph.tensors.append(tensor)
        return index

    def op(self, name, /, *inputs, out=None, options=None, custom=None, **fields):
        """`out` is a Spec or a list of them, and by default one float32. `options` names the table of `fields`."""
        code = self.schema.op_code("CUSTOM" if custom else name, 2 if name == "BROADCAST_TO" else 1)
        code.customCode = name if custom else None
        self.ops.append(f"custom op {name}" if custom else name)
        operator = self.table("Operator", opcodeIndex=len(self.model.operatorCodes))
        operator.inputs = [self.tensor(spec) for spec in inputs]
        operator.outputs = [self.tensor(spec) for spec in (out if isinstance(out, list) else [out or result()])]
        operator.customOptions = list(custom) if custom else None
        if options:
            second = "" if hasattr(self.schema.BuiltinOptions, f"{options}Options") else "2"
            kind = getattr(getattr(self.schema, f"BuiltinOptions{second}"), f"{options}Options")
            setattr(operator, f"builtinOptions{second}Type", kind)
            setattr(operator, f"builtinOptions{second}", self.table(f"{options}Options", **fields))
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = list(operator.outputs)
        return operator.outputs if isinstance(out, list) else operator.outputs[0]

    def gives(self, *outputs):
        self.graph.outputs = list(outputs)
        return self

    def bytes(self):
        return self.schema.serialise(self.model)


def single(name, *inputs, schema=TFLITE, **keywords):
    net = Net(schema)
    net.op(name, *inputs, **keywords)
    return net


def assert_alike(actual, expected, steps=0, tolerance=1e-5):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], wanted, tolerance, tolerance)
        else:
            assert np.abs(actual[name].astype(np.int64) - wanted).max(initial=0) <= steps


def compare(data, *feeds, steps=0, reference=True, **keywords):
    """Runs a file on `cpu` and in LiteRT."""
    graph = nf.load(data, **keywords)
    program, peer = nf.compile(graph, "cpu", threads=1), open_litert(data, graph, reference=reference)
    for arrays in feeds:
        assert_alike(program.run(arrays), peer.run(arrays), steps)
    return graph
