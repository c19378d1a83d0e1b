"""Sinking and cancelling transposes.

Ops that work in any order of axes form regions, whose edges are convolutions, reshapes, the graph's ports and so on.
Each region takes the order in which the fewest elements are transposed at its edges. Rules that push one transpose
past one op cannot tell whether it will ever cancel, and multiply it at each fork; this never adds work.

`cancel_transposes(graph)` is the whole pass. An op that it does not know, such as an exporter's own, is an edge.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from netfold import ops
from netfold.ir import Graph, Node, Output, Value, dims
from netfold.ir.rebuilding import rebuild
from netfold.ops import GraphBuilder
from netfold.ops.constants import unbroadcast
from netfold.ops.movement import inverse
from netfold.passes import broadcasts, constants, moves
from netfold.passes.patterns import is_constant
from netfold.rewrite import Trace, rewrite

Order: TypeAlias = tuple[int, ...]

_MOST_ROUNDS = 8
_TIDYING = (*constants.RULES, *broadcasts.RULES, *moves.RULES)


def cancel_transposes(graph: Graph, trace: Trace | None = None) -> Graph:
    trace = trace or Trace.current()
    for _ in range(_MOST_ROUNDS):
        if not any(isinstance(node.op, ops.Transpose) for node in graph.nodes):
            break
        orders = dict(_Regions(graph).better_orders(trace))
        if not orders:
            break
        graph = rewrite(_reordered(graph, orders), _TIDYING, GraphBuilder, trace)
    return graph


def transpose_ports(graph: Graph, moved: Sequence[bool], order: Order) -> Graph:
    """Takes and gives tensors transposed by `order`, where `moved` says so for that entry of `graph.ports`."""
    chosen = {(name, is_input) for (name, _, is_input), moves in zip(graph.ports, moved) if moves}

    def start(b: GraphBuilder, x: Value) -> Value | None:
        if (x.name, True) not in chosen:
            return None
        return b.transpose(b.input(x.name, x.dtype, [x.shape[axis] for axis in order]), inverse(order))

    def finish(b: GraphBuilder, output: Output, x: Value) -> Value:
        return b.transpose(x, order) if (output.name, False) in chosen else x

    return rebuild(graph, b=GraphBuilder(), start=start, finish=finish)


class _Regions:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, graph.readers()
        self.results = {output.value for output in graph.outputs}
        following = ((node, node.permutable) for node in graph.nodes if not is_constant(node.output))
        self.members = {node: operands for node, operands in following if operands}

    def better_orders(self, trace: Trace) -> Iterator[tuple[Node, Order]]:
        """Of two regions that a transpose links, one changes in a round: either can cancel it, but both would not."""
        changed: set[Value] = set()
        for values in self._regions():
            links = [node for value in values for node in (value.node, *self.readers[value]) if _order_of(node)]
            if trace.stopped or any(not changed.isdisjoint((*link.inputs, link.output)) for link in links if link):
                continue
            same = tuple(range(values[0].rank))
            candidates = dict.fromkeys((same, *(order for value in values for order in self._orders_around(value))))
            best = min(candidates, key=lambda order: sum(self._cost(value, order) for value in values))
            if best != same:
                changed.update(values)
                nodes = [value.node for value in values if value.node in self.members]
                trace.steps.append(("cancel_transposes", nodes[0].origin))
                yield from ((node, best) for node in nodes)

    def _regions(self) -> Iterator[list[Value]]:
        seen: set[Value] = set()
        for start in self.members:
            if start.output not in seen:
                seen.add(start.output)
                values = [start.output]
                for value in values:  # it grows as it is walked
                    new = [other for other in dict.fromkeys(self._neighbours(value)) if other not in seen]
                    seen.update(new)
                    values += new
                yield values

    def _neighbours(self, value: Value) -> Iterable[Value]:
        operands = self.members.get(value.node, ()) if value.node else ()
        results = (node.output for node in self.readers[value] if value in self.members.get(node, ()))
        return (*(operand for operand in operands if not is_constant(operand)), *results)

    def _orders_around(self, value: Value) -> Iterator[Order]:
        if order := _order_of(value.node):
            yield inverse(order)
        yield from filter(None, map(_order_of, self.readers[value]))

    def _cost(self, value: Value, order: Order) -> int:
        """The bytes that move if the region holds `value` transposed by `order`."""
        same = tuple(range(value.rank))
        made = order if value.node in self.members else inverse(_order_of(value.node) or same)
        needed = [
            order if value in self.members.get(node, ()) else _order_of(node) or same for node in self.readers[value]
        ]
        # Orders that differ only in axes of size 1 are reshapes of each other.
        forms = {
            tuple(axis for axis in form if value.shape[axis] != 1)
            for form in (made, *needed, *[same] * (value in self.results))
        }
        return (len(forms) - 1) * dims.estimate(value.type.size) * value.dtype.itemsize


def _order_of(node: Node | None) -> Order | None:
    return node.op.order if node and isinstance(node.op, ops.Transpose) else None


def _reordered(graph: Graph, orders: dict[Node, Order]) -> Graph:
    """Each of these nodes computes between a transpose and its inverse, which meet their neighbours' and merge."""

    def change(b: GraphBuilder, node: Node, operands: list[Value]) -> Value | None:
        if (order := orders.get(node)) is None:
            return None
        op, count = node.op.permuted(order, *(x.type for x in operands)), len(node.permutable)
        moved = (_transposed(b, operand, order) for operand in operands[:count])
        return b.transpose(b.emit(op, *moved, *operands[count:]), inverse(order))

    return rebuild(graph, change, GraphBuilder())


def _transposed(b: GraphBuilder, x: Value, order: Order) -> Value:
    if is_constant(x):
        return b.broadcast(b.transpose(unbroadcast(x), order), (x.shape[axis] for axis in order))
    if earlier := _order_of(x.node):
        return b.transpose(x.operands[0], (earlier[axis] for axis in order))
    return b.transpose(x, order)
