"""Single nodes of an ONNX model, as models of their own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from netfold.importers.onnx import topology
from netfold.importers.onnx.model import parse
from netfold.ir import Array


class Excerpts:
    """`layers` has the layer that computes each tensor on the way to `outputs`, in order."""

    def __init__(self, source: Any, outputs: Sequence[str]) -> None:
        self._model = parse(source)
        graph = self._model.graph
        self._nodes = topology.needed_nodes(graph.node, topology.given_names(graph), outputs)
        self._producers = {name: node for node in self._nodes for name in node.output if name}
        self.layers = {name: topology.origin_of(node) for name, node in self._producers.items()}

    def op_type(self, tensor: str) -> str:
        return topology.qualified_type(self._producers[tensor])

    def operands(self, tensor: str) -> list[str]:
        return sorted(topology.read_names(self._producers[tensor]))

    def around(
        self, tensor: str, operands: Mapping[str, Array], inputs: Collection[str]
    ) -> tuple[bytes, dict[str, Array]]:
        """The model of the node that computes `tensor`, and its feeds: the operands that depend on `inputs`."""
        varying = set(inputs)
        for node in self._nodes:
            if not varying.isdisjoint(topology.read_names(node)):
                varying.update(node.output)
        feeds = {name: array for name, array in operands.items() if name in varying}
        graph = helper.make_graph(
            [self._producers[tensor]],
            "excerpt",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in feeds.items()
            ],
            [onnx.ValueInfoProto(name=tensor)],
            [numpy_helper.from_array(array, name) for name, array in operands.items() if name not in feeds],
        )
        whole = self._model
        model = helper.make_model(
            graph, opset_imports=whole.opset_import, functions=whole.functions, ir_version=max(whole.ir_version, 4)
        )
        return model.SerializeToString(), feeds
