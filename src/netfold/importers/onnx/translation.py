"""Walks the nodes of an ONNX graph, and hands each to its converter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from onnx import GraphProto, NodeProto, SparseTensorProto, TensorProto
from onnx.defs import OpSchema

from netfold.errors import ModelError, NetfoldError, UnsupportedError
from netfold.importers.onnx import topology
from netfold.importers.onnx.converters import CONVERTERS
from netfold.importers.onnx.layer import Layer, named_inputs, schema_of
from netfold.importers.onnx.tensors import TensorReader
from netfold.ir import Value
from netfold.ops import GraphBuilder

_READ_ONLY_SIZES = ("Shape", "Size")


class Translation:
    """Emits what `outputs` need into `b`. Put the graph's inputs into `values` before `run`."""

    def __init__(
        self,
        b: GraphBuilder,
        graph: GraphProto,
        outputs: Sequence[str],
        opsets: Mapping[str, int],
        tensors: TensorReader,
    ) -> None:
        self.values: dict[str, Value] = {}
        self.initializers: dict[str, TensorProto | SparseTensorProto] = {
            **{tensor.name: tensor for tensor in graph.initializer},
            **{sparse.values.name: sparse for sparse in graph.sparse_initializer},
        }
        self._b, self._outputs, self._opsets, self._tensors = b, outputs, opsets, tensors
        self._nodes = topology.needed_nodes(graph, outputs)
        self._read = {name for node in self._nodes for name in topology.read_names(node)} | set(outputs)
        self._require_supported()

    def allow_overrides(self, initializers: Sequence[str]) -> None:
        """Makes these optional inputs, except for those on whose values some shape depends."""
        structural = self._structural_names() if initializers else set()
        for name in initializers:
            if name not in structural:
                self.values[name] = self._b.optional_input(name, self._tensors.read(self.initializers[name]))

    def run(self) -> dict[str, Value]:
        for node in self._nodes:
            self._b.origin = topology.origin_of(node)
            try:
                self._convert(node)
            except NetfoldError as error:
                error.args = (f"{self._describe(node)}: {error}",)
                raise
            except (ArithmeticError, IndexError, ValueError) as error:
                raise ModelError(f"{self._describe(node)}: its inputs and attributes do not fit: {error}") from error
        return {name: self._value(name) for name in self._outputs}

    def _convert(self, node: NodeProto) -> None:
        converter, schema = CONVERTERS[node.op_type], self._schema(node)
        operands: list[Value | None] = []
        structure: dict[str, Value] = {}
        optional = {formal.name for formal in schema.inputs if formal.option == OpSchema.FormalParameterOption.Optional}
        for role, name in named_inputs(node, schema):
            if role in converter.structure:
                structure |= {role: self._value(name)} if name else {}
            elif name or role in optional:
                operands.append(self._value(name) if name else None)
            else:
                raise ModelError(f"it lacks its input {role!r}")
        results = converter.convert(self._b, Layer(node, schema, structure, self._tensors), *operands)
        results = [results] if isinstance(results, Value) else results
        self.values.update(zip(node.output, results))
        for name in node.output[len(results) :]:
            if name in self._read:
                raise UnsupportedError(f"netfold cannot compute its output {name!r}")

    def _value(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = self._b.constant(self._tensors.read(self.initializers[name]))
        return self.values[name]

    def _schema(self, node: NodeProto) -> OpSchema:
        if "" not in self._opsets:
            raise ModelError("the model does not say which opset it uses")
        schema = schema_of(node.op_type, self._opsets[""])
        if schema is None:
            raise ModelError("there is no such op in this opset")
        return schema

    def _describe(self, node: NodeProto) -> str:
        opset = f", opset {self._opsets['']}" if "" in self._opsets else ""
        return f"layer {topology.origin_of(node)!r} ({node.op_type}{opset})"

    def _structural_names(self) -> set[str]:
        names: set[str] = set()
        for node in reversed(self._nodes):
            if node.op_type not in _READ_ONLY_SIZES and not names.isdisjoint(node.output):
                names.update(node.input)
            elif schema := schema_of(node.op_type, self._opsets.get("", 0)):
                structure = CONVERTERS[node.op_type].structure
                names.update(name for formal, name in zip(schema.inputs, node.input) if formal.name in structure)
        return names

    def _require_supported(self) -> None:
        counts = Counter(map(topology.qualified_type, _with_nested(self._nodes)))
        lacking = [f"{name} ({count})" for name, count in counts.most_common() if name not in CONVERTERS]
        if lacking:
            raise UnsupportedError(f"it uses ops that netfold cannot import, this many times: {', '.join(lacking)}")


def _with_nested(nodes: Iterable[NodeProto]) -> Iterable[NodeProto]:
    for node in nodes:
        yield node
        for graph in topology.subgraphs(node):
            yield from graph.node
