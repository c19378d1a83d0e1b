"""Running a few ops by their NumPy meaning."""

import numpy as np

from netfold import ops
from netfold.ir import dims
from netfold.ir.interpreter import interpret
from netfold.ir.verifier import verify_graph


def run(build, *arrays):
    """The result of `build(builder, *inputs)`, which must have the type that was inferred for it."""
    b, arrays = ops.GraphBuilder(), [np.asarray(array) for array in arrays]
    inputs = [b.input(str(index), array.dtype, array.shape) for index, array in enumerate(arrays)]
    return run_graph(b.finish({"result": build(b, *inputs)}), arrays, {})


def run_op(op, *arrays):
    return run(lambda b, *inputs: b.emit(op, *inputs), *arrays)


def run_graph(graph, arrays, sizes):
    verify_graph(graph)
    assert all(guard.holds(sizes) for guard in graph.guards)
    (result,), (output,) = interpret(graph, arrays, sizes), graph.outputs
    assert (result.dtype, result.shape) == (output.dtype, tuple(dims.evaluate(size, sizes) for size in output.shape))
    return result
