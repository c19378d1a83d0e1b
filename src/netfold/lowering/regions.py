"""Fused regions: nodes that one kernel computes without storing what lies between them.

A region has one result. It is either an anchor (a matmul or a windowed op) with an elementwise epilogue, or elementwise
ops around any number of reductions over the same axes of the same shape.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from netfold.ir import Array, Builder, Dim, Graph, Node, Op, Output, Shape, TensorType, Value, require
from netfold.ir.interpreter import interpret
from netfold.ir.rebuilding import rebuild
from netfold.lowering.narrow import Requantize
from netfold.ops import Broadcast, Elementwise, Reduce
from netfold.ops.constants import scalar_constant

_MOST_NODES = 48  # LLVM's time grows faster than a kernel's length

Rows = tuple[Shape, tuple[int, ...]]  # a shape, and the axes of it that are reduced


@dataclass(frozen=True)
class Fused(Op):
    name = "fused"
    body: Graph

    @property
    def label(self) -> str:
        computing = (
            node.op for node in self.body.nodes if isinstance(node.op, Elementwise | Reduce) or node.op.takes_epilogue
        )
        return "+".join(op.label for op in computing)

    @property
    def anchor(self) -> Node | None:
        return next((node for node in self.body.nodes if node.op.takes_epilogue), None)

    def infer(self, *operands: TensorType) -> TensorType:
        require(list(operands) == [value.type for value in self.body.inputs], "the operands do not fit the body")
        return self.body.outputs[0].value.type

    def evaluate(self, *operands: Array) -> Array:
        return interpret(self.body, operands, {})[0]

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return sum(node.flops for node in self.body.nodes)


@dataclass(eq=False)
class _Region:
    nodes: list[Node] = field(default_factory=list)  # from the result backwards
    anchor: Node | None = None
    rows: Rows | None = None
    requantizes: bool = False  # before its result


class _Partition:
    """Walks the graph backwards. A node joins a region that holds all of its readers, so no cycle can form."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, graph.readers()
        self.results = {output.value for output in graph.outputs}
        self.region_of: dict[Node, _Region] = {}
        self._find_epilogues()
        self.region_of = {node: region for node, region in self.region_of.items() if region.anchor}
        self._find_loops()

    def _readers_region(self, node: Node) -> _Region | None:
        regions = {self.region_of.get(reader) for reader in self.readers[node.output]}
        region = regions.pop() if len(regions) == 1 and node.output not in self.results else None
        return region if region and len(region.nodes) < _MOST_NODES else None

    def _add(self, node: Node, region: _Region | None) -> _Region:
        region = self.region_of[node] = region or _Region()
        region.nodes.append(node)
        return region

    def _find_epilogues(self) -> None:
        for node in reversed(self.graph.nodes):
            if not (node.op.takes_epilogue or isinstance(node.op, Elementwise)):
                continue
            region = self._readers_region(node)
            if region and region.anchor and (node.op.takes_epilogue or node.output in region.anchor.inputs):
                region = None
            if region and isinstance(node.op, Requantize):
                # Of two layers that meet in a sum, one is stored, and better as bytes than as int32.
                region = None if region.requantizes else region
                if region:
                    region.requantizes = True
            region = self._add(node, region)
            if node.op.takes_epilogue:
                region.anchor = node

    def _find_loops(self) -> None:
        free = [node for node in self.graph.nodes if node not in self.region_of]
        statistics: dict[Value, Rows] = {}  # values with one element for each row of a reduction
        for node in free:
            if isinstance(node.op, Reduce):
                statistics[node.output] = (node.inputs[0].shape, node.op.axes)
            elif isinstance(node.op, Elementwise):
                statistics.update((node.output, statistics[value]) for value in node.inputs if value in statistics)
        for node in reversed(free):
            region = self._readers_region(node)
            region = None if region and region.anchor else region
            if isinstance(node.op, Elementwise):
                self._add(node, region)
            elif isinstance(node.op, Reduce):
                rows = statistics[node.output]
                self._add(node, region if region and region.rows in (None, rows) else None).rows = rows
            elif isinstance(node.op, Broadcast) and region and node.inputs[0] in statistics:
                rows = statistics[node.inputs[0]]
                if rows[0] == node.output.shape and region.rows in (None, rows):
                    self._add(node, region).rows = rows


def fuse(graph: Graph) -> Graph:
    """Puts every anchor, reduction and elementwise op into a `Fused` node. Scalar constants move inside."""
    region_of, copies = _Partition(graph).region_of, dict[Value, Value]()

    def change(b: Builder, node: Node, operands: list[Value]) -> Sequence[Value] | None:
        if (region := region_of.get(node)) is None:
            return None
        copies.update(zip(node.inputs, operands))
        if node is not region.nodes[0]:
            return node.outputs  # only the region reads them
        op, inputs = _outline(region)
        b.origin = (region.anchor or node).origin
        return b.append(op, (copies[value] for value in inputs), [node.output.type])

    return rebuild(graph, change)


def _outline(region: _Region) -> tuple[Fused, tuple[Value, ...]]:
    b, inner, parameters = Builder(), dict[Value, Value](), dict[Value, Value]()

    def operand(value: Value, inline_scalars: bool) -> Value:
        if inline_scalars and value not in inner and value.node and scalar_constant(value) is not None:
            (inner[value],) = b.copy(value.node, [operand(each, True) for each in value.operands])
        if inline_scalars and value in inner:
            return inner[value]
        return parameters.setdefault(value, Value(value.type, name=f"in{len(parameters)}"))

    for node in reversed(region.nodes):
        (inner[node.output],) = b.copy(node, [operand(value, node is not region.anchor) for value in node.inputs])
    body = Graph(tuple(parameters.values()), (Output("out", b.nodes[-1].output),), tuple(b.nodes))
    return Fused(body), tuple(parameters)
