"""Small float graphs, and ways to look at what becomes of them."""

from itertools import pairwise

import numpy as np

import netfold as nf
from netfold import ops
from netfold.ir.verifier import verify_graph

RELU = ops.Activation("relu")


def conv(b, random, x, channels, name, window=3):
    b.origin = name
    weights = random.normal(0, (x.shape[1] * window**2) ** -0.5, (channels, x.shape[1], window, window))
    op = ops.Conv((1, 1), (1, 1), ((window // 2, window // 2),) * 2)
    y = b.emit(op, x, b.constant(weights, np.float32))
    return b.add(y, b.constant(random.normal(0, 0.1, (channels, 1, 1)), np.float32))


def residual(batch=1):
    b, random = ops.GraphBuilder(), np.random.default_rng(0)
    x = b.emit(RELU, conv(b, random, b.input("x", np.float32, (batch, 3, 10, 14)), 6, "stem"))
    x = b.emit(ops.Pool((2, 2), (1, 1), ((0, 0),) * 2, "max", (2, 2), ((0, 0),) * 2), x)
    x = b.emit(RELU, b.add(conv(b, random, x, 6, "block"), x))
    x = b.concat([x, conv(b, random, x, 5, "branch", 1)], 1)
    x = b.reduce("mean", x, (2, 3), keep_axes=False)
    b.origin = "head"
    logits = b.matmul(x, b.constant(random.normal(size=(11, 7)), np.float32))
    return b.finish({"y": b.emit(ops.Softmax((1,)), logits)})


def chain(*matrices, bias=None):
    b = ops.GraphBuilder()
    x = b.input("x", np.float32, (2, len(matrices[0])))
    for index, matrix in enumerate(matrices):
        b.origin = f"dense{index}"
        x = b.matmul(x, b.constant(matrix, np.float32))
        x = x if bias is None else b.add(x, b.constant(bias, np.float32))
    return b.finish({"y": x})


def matrices(*sizes):
    random = np.random.default_rng(1)
    return [random.normal(0, rows**-0.5, (rows, columns)) for rows, columns in pairwise(sizes)]


def samples(graph, count=8, seed=0):
    random = np.random.default_rng(seed)
    return [{x.name: random.standard_normal(x.shape, np.float32) for x in graph.inputs} for _ in range(count)]


def quantized(graph, mode, **keywords):
    """The graph, verified, and its report."""
    reports = []
    result = nf.quantize(graph, mode, report=reports.append, **keywords)
    verify_graph(result)
    return result, reports[0]


def error(graph, source, feeds):
    programs = nf.compile(graph, "ref"), nf.compile(source, "ref")
    actual, expected = (np.concatenate([program.run(each)["y"].ravel() for each in feeds]) for program in programs)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def nodes(graph, label):
    return [node for node in graph.nodes if node.op.label == label]


def grid(node):
    return tuple(value.op.tensor.array.item() for value in node.inputs[1:])


def grids(graph):
    return [grid(node) for node in nodes(graph, "quantize")]
