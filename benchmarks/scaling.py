"""Times the compiler on ever larger graphs, each in a fresh process, and prints a Markdown table."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import netfold as nf
from netfold import settings
from netfold.verification.comparison import compare_outputs

NODE_COUNTS = (2_500, 5_000, 10_000, 20_000)
_WIDTH, _HEADS = 64, 4


class Writer:
    """Writes ONNX nodes. An operand that is not a name becomes an initializer."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def __call__(self, op_type: str, *operands: object, **attributes: object) -> str:
        inputs = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(op_type, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, operand: object) -> str:
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape) / 50


def transformer_block(op: Writer, x: str) -> str:
    """As exporters spell it before opset 17: norms and GELU in pieces, and sizes read from tensors."""

    def dense(x: str, inputs: int, outputs: int) -> str:
        return op("Add", op("MatMul", x, op.weights(inputs, outputs)), op.weights(outputs))

    def norm(x: str) -> str:
        centred = op("Sub", x, op("ReduceMean", x, axes=[-1]))
        spread = op("Sqrt", op("Add", op("ReduceMean", op("Pow", centred, 2.0), axes=[-1]), 1e-5))
        return op("Add", op("Mul", op("Div", centred, spread), 1 + op.weights(_WIDTH)), op.weights(_WIDTH))

    def reshape(x: str, *last: int) -> str:
        return op("Reshape", x, op("Concat", op("Slice", op("Shape", x), [0], [2]), last, axis=0))

    def heads(x: str, order: list[int]) -> str:
        return op("Transpose", reshape(dense(x, _WIDTH, _WIDTH), _HEADS, _WIDTH // _HEADS), perm=order)

    scores = op("Div", op("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1])), 4.0)
    mixed = op("Transpose", op("MatMul", op("Softmax", scores), heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = norm(op("Add", dense(reshape(mixed, _WIDTH), _WIDTH, _WIDTH), x))
    wide = dense(x, _WIDTH, 4 * _WIDTH)
    gelu = op("Mul", op("Mul", wide, op("Add", op("Erf", op("Div", wide, 2**0.5)), 1.0)), 0.5)
    return norm(op("Add", dense(gelu, 4 * _WIDTH, _WIDTH), x))


def pointwise_links(op: Writer, x: str) -> str:
    """Every constant differs, so no two stretches of the chain are the same."""
    return op("Abs", op("Add", op("Mul", op("Sub", x, "x"), op.random.uniform(0.2, 0.8)), op.random.normal()))


def repeated(block: Callable[[Writer, str], str], nodes: int) -> onnx.ModelProto:
    op, value = Writer(), "x"
    while len(op.nodes) < nodes:
        value = block(op, value)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "length", _WIDTH])] for name in ("x", value)
    ]
    graph = helper.make_graph(op.nodes, block.__name__, *ends, op.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def seconds_to_first_result(block: Callable[[Writer, str], str], nodes: int) -> float:
    model = repeated(block, nodes)
    feeds = {"x": np.random.default_rng(1).standard_normal((2, 5, _WIDTH), np.float32)}
    with tempfile.TemporaryDirectory() as empty:
        os.environ[settings.CACHE_FOLDER.variable] = empty
        start = time.perf_counter()
        program = nf.compile(model, threads=1)
        results = program.run(feeds)
        seconds = time.perf_counter() - start
    for comparison in compare_outputs(results, nf.compile(program.graph, "ref").run(feeds)):
        if not comparison.ok:
            raise RuntimeError(f"{block.__name__} with {nodes} nodes is wrong: {comparison}")
    return seconds


def main() -> None:
    print("Seconds from an ONNX model in memory to its first result, with an empty cache:\n")
    print(
        "| nodes | " + " | ".join(f"{nodes:,}" for nodes in NODE_COUNTS) + " |\n| --- |" + " ---: |" * len(NODE_COUNTS)
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name, block in (("transformer blocks", transformer_block), ("one pointwise chain", pointwise_links)):
            times = [fresh.submit(seconds_to_first_result, block, nodes).result() for nodes in NODE_COUNTS]
            print(f"| {name} | " + " | ".join(f"{seconds:.1f}" for seconds in times) + " |", flush=True)


if __name__ == "__main__":
    main()
