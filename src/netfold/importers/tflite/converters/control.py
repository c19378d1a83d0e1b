"""Ops that call subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netfold.errors import UnsupportedError
from netfold.importers.capturing import OuterValues, finish, joined
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.reader import Subgraph
from netfold.importers.tflite.table import NONE, converts
from netfold.ir import Dim, Graph, Shape, Value, dtypes, require
from netfold.ops import GraphBuilder, Loop
from netfold.ops.constants import scalar_constant


def _flag(b: GraphBuilder, results: Sequence[Value]) -> Value:
    require([x.dtype for x in results] == [dtypes.BOOL], "its condition must be one bool")
    return b.reshape(results[0], ())


@converts("STABLEHLO_COMPOSITE", moves=NONE, limits="imported as its decomposition")
def composite(b: GraphBuilder, layer: Layer, *operands: Value) -> list[Value]:
    return layer.scope.call(b, layer.subgraph("decomposition"), operands)


@converts("IF", moves=NONE, limits="both branches give the same shapes")
def branch(b: GraphBuilder, layer: Layer, condition: Value, *operands: Value) -> Sequence[Value]:
    flag, graphs = _flag(b, [condition]), (layer.subgraph("then"), layer.subgraph("else"))
    if (known := scalar_constant(flag)) is not None:
        return layer.scope.call(b, graphs[not known], operands)
    outer, outer_symbols, first, second = OuterValues(operands), set(b.symbol_names), b.nested(), b.nested()
    chosen, others = (
        layer.scope.call(inner, graph, list(map(outer.pass_into(inner), operands)))
        for inner, graph in zip((first, second), graphs)
    )
    return b.emit_all(joined(first, chosen, second, others, outer_symbols), flag, *outer.operands)


@converts("WHILE", moves=NONE, limits="a carried value keeps its rank")
def loop(b: GraphBuilder, layer: Layer, *operands: Value) -> list[Value]:
    """What the body hands on untouched, such as weights, is not carried. A size that a turn changes is a symbol."""
    turn = layer.subgraph("body")
    require(len(operands) == len(turn.inputs) == len(turn.outputs), "its body must take and give all its operands")
    shapes = {at: x.shape for at, x in enumerate(operands) if turn.inputs[at] != turn.outputs[at]}
    outer = OuterValues(x for at, x in enumerate(operands) if at not in shapes)
    while True:
        body = _body(b, layer, operands, shapes, outer)
        ends = (output.shape for output in body.outputs[1:])
        wider = {at: _widened(b, operands[at].shape, shapes[at], end) for at, end in zip(shapes, ends)}
        if wider == shapes:
            break
        shapes = wider
    defines: list[Dim] = []

    def outside(first: Dim, inside: Dim) -> Dim:
        if first != inside:
            defines.append(b.fresh_symbol("looped"))
        return first if first == inside else defines[-1]

    types = tuple(operands[at].type.with_shape(map(outside, operands[at].shape, shapes[at])) for at in shapes)
    count = b.constant(np.iinfo(np.int64).max, dtypes.INT64)
    flag = _flag(b, layer.scope.call(b, layer.subgraph("cond"), operands))
    op = Loop(body, len(shapes), types, tuple(defines))
    results = dict(zip(shapes, b.emit_all(op, count, flag, *(operands[at] for at in shapes), *outer.operands)))
    return [results.get(at, x) for at, x in enumerate(operands)]


def _body(
    b: GraphBuilder, layer: Layer, operands: Sequence[Value], shapes: dict[int, Shape], outer: OuterValues
) -> Graph:
    """A turn, and then the test for the next."""
    inner, turn = b.nested(), layer.subgraph("body")
    inner.input("index", dtypes.INT64, ())
    carried = {at: inner.input(f"carried{at}", operands[at].dtype, shape) for at, shape in shapes.items()}
    inside = outer.pass_into(inner)
    given = layer.scope.call(inner, turn, [carried.get(at) or inside(x) for at, x in enumerate(operands)])
    for at, start in carried.items():
        given[at] = _as_declared(inner, turn, at, start, given[at])
    flag = _flag(inner, layer.scope.call(inner, layer.subgraph("cond"), given))
    return finish(inner, [flag, *(given[at] for at in carried)])


def _as_declared(b: GraphBuilder, turn: Subgraph, place: int, start: Value, end: Value) -> Value:
    """A size that only the run can tell is taken to stay, where the file says that it is fixed."""
    if start.rank != end.rank:
        raise UnsupportedError(f"it carries {start.type}, but a turn gives {end.type}, which has another rank")
    declared = turn.tensors[turn.outputs[place]].declared
    if len(declared) != end.rank:
        return end
    sizes = zip(start.shape, end.shape, declared)
    return b.assume(end, (old if old == fixed and not isinstance(new, int) else new for old, new, fixed in sizes))


def _widened(b: GraphBuilder, first: Shape, before: Shape, after: Shape) -> Shape:
    """A size that is no longer the first one is a symbol already."""
    sizes = zip(first, before, after)
    return tuple(b.fresh_symbol("carried") if start == old != new else old for start, old, new in sizes)
