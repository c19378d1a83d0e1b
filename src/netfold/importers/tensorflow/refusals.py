"""Saying at once everything that keeps a graph from being imported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from netfold.errors import ModelError, UnsupportedError
from netfold.importers.tensorflow.converters import CONVERTERS
from netfold.importers.tensorflow.ports import PLACEHOLDERS, VARIABLES, type_number
from netfold.importers.tensorflow.topology import Edge, Nodes, by_name, called, ordered
from netfold.names import some_of

_FEEDERS = ("IteratorGetNext", "QueueDequeue")
_RESOURCE = 20


def require_frozen(nodes: Iterable[Any]) -> None:
    """A traced function takes each variable through a placeholder."""
    held = (node for node in nodes if node.op in VARIABLES or node.op in PLACEHOLDERS)
    if names := [node.name for node in held if node.op in VARIABLES or type_number(node) == _RESOURCE]:
        raise ModelError(
            f"the graph is not frozen: it lacks the values of {some_of(names)}; give netfold the SavedModel "
            "folder, or freeze it with tf.compat.v1.graph_util.convert_variables_to_constants"
        )


def unknown_ops(nodes: Iterable[Any], library: Nodes) -> UnsupportedError:
    found = defaultdict(list)
    for node in _with_called(nodes, library):
        if node.op not in CONVERTERS and node.op not in library:
            found[node.op].append(node.name)
    listed = ", ".join(f"{op} (in {some_of(names)})" for op, names in sorted(found.items()))
    mend = "--outputs can end the graph before a node, and --shape can start it at one"
    for name in (names[0] for op, names in found.items() if op.startswith(_FEEDERS)):
        mend = f"to feed {name!r} yourself, give it a shape, as in --shape {name}=1,224,224,3"
    return UnsupportedError(f"netfold cannot import the TensorFlow op{'s' * (len(found) > 1)} {listed}; {mend}")


def _with_called(nodes: Iterable[Any], library: Nodes) -> Iterator[Any]:
    pending, seen = list(nodes), set[str]()
    for node in pending:
        yield node
        for name in (name for name in called(node, library) if name not in seen):
            seen.add(name)
            body = library[name]
            arguments = [formal.name for formal in body.signature.input_arg]
            pending += ordered(by_name(body.node_def), (Edge.parse(text).node for text in body.ret.values()), arguments)
