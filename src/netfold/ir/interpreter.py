"""Runs nodes by their NumPy meaning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from netfold.errors import InputError
from netfold.ir.dtypes import Array
from netfold.ir.graph import Graph, Node
from netfold.ir.op import Op, as_tuple


def evaluate_op(op: Op, operands: Sequence[Array]) -> tuple[Array, ...]:
    """Overflow, NaN and division by zero are ordinary results, so NumPy must not warn of them."""
    with np.errstate(all="ignore"):
        return tuple(map(np.asarray, as_tuple(op.evaluate(*operands))))


def evaluate_node(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> tuple[Array, ...]:
    try:
        return evaluate_op(node.op.with_sizes(sizes), operands)
    except InputError as error:
        raise InputError(f"{error} in layer {node.origin!r}" if node.origin else str(error)) from None


def interpret(graph: Graph, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    """The outputs for `arrays`, which follow `graph.parameters`. They may be views of inputs or weights."""
    values = {**graph.defaults, **dict(zip(graph.parameters, arrays))}
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    for output in graph.outputs:
        last_reader.pop(output.value, None)
    for node in graph.nodes:
        values.update(zip(node.outputs, evaluate_node(node, [values[value] for value in node.inputs], sizes)))
        for value in node.inputs:
            if last_reader.get(value) is node:
                values.pop(value, None)
    return [values[output.value] for output in graph.outputs]
