"""An ONNX graph while it is being written: cheap to prune and rename, and with its weights still as arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from netfold.ir import Array, TensorType


@dataclass
class DraftNode:
    """An attribute may be a `Draft`. `captured` lists what the graphs in its other attributes read from outside."""

    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    origin: str
    domain: str = ""
    captured: tuple[str, ...] = ()

    @property
    def drafts(self) -> list[Draft]:
        return [attribute for attribute in self.attributes.values() if isinstance(attribute, Draft)]


@dataclass
class Draft:
    inputs: dict[str, TensorType] = field(default_factory=dict)
    outputs: dict[str, TensorType] = field(default_factory=dict)
    nodes: list[DraftNode] = field(default_factory=list)
    initializers: dict[str, Array] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)  # those that the source declared for unranked outputs

    def prune(self) -> set[str]:
        """Drops what no output needs, and gives the names that are still read."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(filter(None, node.inputs), node.captured, *(draft.prune() for draft in node.drafts))
        self.nodes = kept[::-1]
        self.initializers = {
            name: array for name, array in self.initializers.items() if name in needed or name in self.inputs
        }
        return needed

    def all_nodes(self) -> Iterator[DraftNode]:
        for node in self.nodes:
            yield from itertools.chain.from_iterable(draft.all_nodes() for draft in node.drafts)
            yield node

    def set_output(self, name: str, tensor: str, type: TensorType) -> None:
        """Notes an output. `absorb_identities` removes the copy where the tensor can simply take the name."""
        if name != tensor:
            self.nodes.append(DraftNode("Identity", [tensor], [name], {}, name))
        self.outputs[name] = type

    def absorb_identities(self) -> None:
        local = {name for node in self.nodes for name in node.outputs} - self.outputs.keys()
        local.difference_update(*(node.captured for node in self.all_nodes()))
        renamed: dict[str, str] = {}
        kept = []
        for node in self.nodes:
            if node.op_type == "Identity" and node.outputs[0] in self.outputs and node.inputs[0] in local:
                renamed[node.inputs[0]] = node.outputs[0]
                local.remove(node.inputs[0])
            else:
                kept.append(node)
        self.nodes = kept
        for node in self.all_nodes():
            node.inputs = [renamed.get(name, name) for name in node.inputs]
            node.outputs = [renamed.get(name, name) for name in node.outputs]
