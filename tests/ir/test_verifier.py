from dataclasses import replace

import numpy as np
import pytest

from netfold import ops
from netfold.errors import GraphError
from netfold.ir import Graph, Guard, Node, Output, TensorType, Value, dtypes, symbol
from netfold.ir.verifier import verify_graph
from tests.ir.sample_ops import Positives, Region

n, m = symbol("n"), symbol("m")


def chain():
    b = ops.GraphBuilder()
    b.origin = "layer"
    return b.finish({"y": b.pointwise("neg", b.pointwise("exp", b.input("x", np.float32, (n, 3))))})


def stranger(name="z", shape=(n, 3)):
    return Value(TensorType(dtypes.FLOAT32, shape), name=name)


def with_node(graph, op, operands, dtype, shape):
    return replace(graph, nodes=(*graph.nodes, Node(op, operands, [TensorType(np.dtype(dtype), shape)])))


DAMAGE = {
    r"node 0 \(neg from 'layer'\): its operand 0 is not defined before": lambda g: replace(g, nodes=g.nodes[::-1]),
    "listed twice": lambda g: replace(g, nodes=g.nodes * 2),
    "the output 'y' is not a value of this graph": lambda g: replace(g, outputs=(Output("y", stranger()),)),
    "2 outputs are named 'y'": lambda g: replace(g, outputs=g.outputs * 2),
    "2 inputs are named 'x'": lambda g: replace(g, defaults={stranger("x", (1,)): np.ones(1, np.float32)}),
    r"its default is float64\[1\]": lambda g: replace(g, defaults={stranger("z", (1,)): np.ones(1)}),
    "is also the result of a node": lambda g: replace(g, inputs=(*g.inputs, g.nodes[0].output)),
    "-1 is not a size": lambda g: replace(g, inputs=(*g.inputs, stranger(shape=(-1,)))),
    "n has two ranges": lambda g: replace(g, inputs=(*g.inputs, stranger(shape=(symbol("n", 1, 8),)))),
    "the guard m <= 4 uses the size m": lambda g: replace(g, guards=(Guard(m, "<=", 4, "reason"),)),
    "it uses the size m, which no input": lambda g: with_node(g, ops.Iota(m), (), np.int64, (m,)),
    "it uses the size m, which no": lambda g: with_node(g, ops.Sizes((m,), ()), (), np.int64, ()),
    r"typed int32\[n\], but its operands give int64\[n\]": lambda g: with_node(g, ops.Iota(n), (), np.int32, (n,)),
    "malformed": lambda g: with_node(g, ops.MatMul(), g.inputs, np.float32, (n, 3)),
    "cannot hold": lambda g: with_node(g, ops.Assume((n, 4)), g.inputs, np.float32, (n, 4)),
    "the size n, which is already bound": lambda g: with_node(g, Positives(n), g.inputs, np.int64, (n,)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_found(message):
    graph = chain()
    verify_graph(graph)
    with pytest.raises(GraphError, match=message):
        verify_graph(DAMAGE[message](graph))


def test_a_size_from_data_is_bound_only_after_its_definer():
    b = ops.GraphBuilder()
    b.emit(Positives(m), b.input("x", np.float32, (n,)))
    graph = b.finish({"indices": b.iota(m)})
    verify_graph(graph)
    with pytest.raises(GraphError, match="uses the size m"):
        verify_graph(replace(graph, nodes=graph.nodes[::-1]))


def around(body, x):
    return Graph((x,), (), (Node(Region(body), [x], [output.value.type for output in body.outputs]),))


def test_a_nested_graph_is_checked():
    body = chain()
    verify_graph(around(body, stranger()))
    with pytest.raises(GraphError, match=r"node 0 \(sample.region\): node 0 \(neg"):
        verify_graph(around(replace(body, nodes=body.nodes[::-1]), stranger()))


def test_a_nested_graph_sees_the_sizes_around_it_but_not_the_values():
    b = ops.GraphBuilder()
    x = stranger()
    verify_graph(around(b.finish({"indices": b.iota(n)}), x))
    with pytest.raises(GraphError, match="not a value of this graph"):
        verify_graph(around(Graph((), (Output("y", x),), ()), x))
