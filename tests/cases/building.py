"""Small ONNX models with their feeds, and how their results are compared."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

RTOL, ATOL = 1e-4, 1e-5
I64_MIN, I64_MAX = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class Case:
    """Without `expected`, ONNX Runtime has the answer. Along the axes in `stretch`, the inputs may have any size."""

    model: onnx.ModelProto
    feeds: dict
    expected: list | None = None
    stretch: tuple = ()
    fixed: tuple = ()

    def with_fixed(self, *names):
        """Marks inputs whose sizes can never be symbolic, such as the weights of a convolution."""
        return replace(self, fixed=names)

    def symbolic(self):
        """The same with dynamic sizes. Equal sizes share a symbol, and 1 stays, since it may broadcast."""
        return self._renamed(lambda axis, size: f"size{size}" if size != 1 else None)

    def stretchable(self):
        """The same with a symbol for each axis in `stretch`."""
        return self._renamed(lambda axis, size: f"axis{axis}" if axis in self.stretch else None)

    def stretched_feeds(self, growth):
        """Float feeds that are longer by `growth` along the axes in `stretch`."""
        return {
            name: rand(growth, *(size + growth * (axis in self.stretch) for axis, size in enumerate(array.shape)))
            for name, array in self.feeds.items()
        }

    def _renamed(self, name_of):
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        for info in model.graph.input:
            for axis, size in enumerate(info.type.tensor_type.shape.dim):
                if info.name not in self.fixed and (name := name_of(axis, size.dim_value)):
                    size.dim_param = name
        return replace(self, model=model)


@dataclass(frozen=True)
class Stored:
    """An operand of `single` that is an initializer."""

    array: np.ndarray


def rand(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def integers(seed, low, high, *shape, dtype=np.int32):
    return np.asarray(np.random.default_rng(seed).integers(low, high, shape)).astype(dtype)


def f32(value):
    return np.array(value, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def element_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def op(kind, inputs, outputs, **attributes):
    """A node. Names are separated by spaces, and '_' is an optional input that is left out."""
    names = ["" if name == "_" else name for name in inputs.split()]
    return helper.make_node(kind, names, outputs.split(), **attributes)


def build(nodes, feeds, constants, outputs, opset=18, stretch=()):
    """`outputs` maps each name to its expected value, or only lists the names, separated by spaces."""
    feeds = {name: np.array(value, order="C") for name, value in feeds.items()}
    names = outputs.split() if isinstance(outputs, str) else list(outputs)
    graph = helper.make_graph(
        nodes,
        "case",
        [helper.make_tensor_value_info(name, element_code(value.dtype), value.shape) for name, value in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in names],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    imports = [helper.make_opsetid("", opset)]
    version = max(helper.find_min_ir_version_for(imports, ignore_unknown=True), 4)
    model = helper.make_model(graph, opset_imports=imports, ir_version=version)
    expected = None if isinstance(outputs, str) else [np.array(value, order="C") for value in outputs.values()]
    return Case(model, feeds, expected, tuple(stretch))


def single(kind, *operands, opset=21, outputs=1, expected=None, stretch=(), **attributes):
    """A case of one node. An array is fed, a list is an int64 initializer, and None is left out."""
    names = ["_" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    named = dict(zip(names, operands))
    feeds = {name: value for name, value in named.items() if isinstance(value, np.ndarray | np.generic)}
    constants = {name: value.array for name, value in named.items() if isinstance(value, Stored)}
    constants |= {name: i64(*value) for name, value in named.items() if isinstance(value, list)}
    results = " ".join(f"y{index}" for index in range(outputs))
    node = op(kind, " ".join(names), results, **attributes)
    if expected is not None:
        results = dict(zip(results.split(), expected if outputs > 1 else [expected], strict=True))
    return build([node], feeds, constants, results, opset, stretch)


def assert_same(results, expected):
    """Shapes, types and integers must be equal. 16-bit floats may differ by two units in the last place."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            relative = {"float16": 2**-9, "bfloat16": 2**-6}.get(wanted.dtype.name, RTOL)
            np.testing.assert_allclose(result.astype(np.float64), wanted.astype(np.float64), relative, ATOL)
