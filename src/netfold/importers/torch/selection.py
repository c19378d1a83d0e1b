"""Choosing outputs by name, and finding the nodes that they need."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from netfold.importers.signature import chosen_outputs
from netfold.importers.torch.traces import Trace, user_results
from netfold.importers.torch.translation import modules_of

INNER_VALUES = "inner_values"  # the key in a graph's metadata of the outputs that the model does not return


def chosen_results(trace: Trace, program: Any, outputs: Sequence[str] | None) -> dict[str, Any]:
    """A node, or a Python number, for each output."""
    results = user_results(program, program.graph.output_node().args[0])
    own = {name: result for name, result in zip(trace.outputs, results) if name}
    if outputs is None:
        return own
    known = _module_results(program.graph) | own
    return {name: known[name] for name in chosen_outputs(outputs, known)}


def needed_nodes(graph: Any, results: Iterable[Any], is_cut: bool) -> set[Any]:
    """An assertion is needed too, unless it is about tensors that a cut has left out."""
    needed = {result for result in results if isinstance(result, torch.fx.Node)}
    if not is_cut:
        needed |= {node for node in graph.nodes if node.op == "call_function" and "assert" in str(node.target)}
    for node in reversed(graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    needed.update(graph.find_nodes(op="placeholder"))
    for node in graph.nodes:
        is_number = not isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
        if node.op == "call_function" and is_number and needed.issuperset(node.all_input_nodes):
            needed.add(node)
    return needed


def _module_results(graph: Any) -> dict[str, Any]:
    """The tensors that leave each submodule: under its path, or as `path:0`, `path:1` where there are several."""
    leaving: dict[str, list[Any]] = {}
    for node in graph.nodes:
        if node.op == "call_function" and isinstance(node.meta.get("val"), torch.Tensor):
            for path in modules_of(node):
                if any(user.op == "output" or path not in modules_of(user) for user in node.users):
                    leaving.setdefault(path, []).append(node)
    return {
        path if len(nodes) == 1 else f"{path}:{place}": node
        for path, nodes in leaving.items()
        for place, node in enumerate(nodes)
    }
