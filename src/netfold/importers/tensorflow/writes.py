"""Finding the variables that a model writes to as it runs. Such a one cannot become a constant."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from netfold.importers.tensorflow.topology import Nodes, by_name, called, data_edges

_WRITES = ("Assign", "Apply", "ResourceApply", "ResourceScatter", "ResourceSparseApply", "ResourceStridedSliceAssign")
_SELECTED = ("If", "StatelessIf", "Case", "StatelessCase")  # their first input is not passed on


class Writes:
    """Follows a variable's handle into functions, and back through identities and loops."""

    def __init__(self, library: Nodes) -> None:
        self._library = library
        self._places: dict[str, list[int]] = {}

    def sources(self, body: Iterable[Any]) -> set[str]:
        """The names of the nodes and arguments in `body` whose variables are written to."""
        nodes = by_name(body)
        pending = [data_edges(node)[place] for node in nodes.values() for place in self._written_inputs(node)]
        found = set(pending)
        for edge in pending:
            node = nodes.get(edge.node)
            if node is not None and node.op in ("Identity", "IdentityN", "While", "StatelessWhile"):
                fresh = {data_edges(node)[edge.place]} - found
                found |= fresh
                pending += fresh
        return {edge.node for edge in found}

    def _written_inputs(self, node: Any) -> list[int]:
        if node.op.startswith(_WRITES) and node.op not in self._library:
            return [0]
        skipped = int(node.op in _SELECTED)
        return [skipped + place for name in called(node, self._library) for place in self._written_arguments(name)]

    def _written_arguments(self, function: str) -> list[int]:
        if function not in self._places:
            self._places[function] = []  # ends a recursion
            body = self._library[function]
            names = self.sources(body.node_def)
            self._places[function] = [at for at, formal in enumerate(body.signature.input_arg) if formal.name in names]
        return self._places[function]
