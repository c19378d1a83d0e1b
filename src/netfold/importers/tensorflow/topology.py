"""The edges of a graph or of a function's body, and the order of its nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from netfold import limits
from netfold.errors import ModelError, UnsupportedError

Nodes: TypeAlias = Mapping[str, Any]  # NodeDefs by name
_MOST_DIGITS = 10  # of the place of a result, which is an int32
FUNCTIONAL_MEND = "give netfold a SavedModel from TensorFlow 2, or freeze the graph with lower_control_flow=False"


class Edge(NamedTuple):
    """A result of a node: `node` or `node:1` in a graph, and `node:output:1` in a function."""

    node: str
    place: int = 0
    output: str = ""

    @staticmethod
    def parse(text: str) -> Edge:
        node, *rest = text.split(":")
        place = int(rest.pop()) if rest and rest[-1].isdecimal() and len(rest[-1]) <= _MOST_DIGITS else 0
        return Edge(node, place, ":".join(rest))

    def __str__(self) -> str:
        return ":".join(filter(None, (self.node, self.output, str(self.place or ""))))


def by_name(nodes: Iterable[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for node in nodes:
        if node.name in named:
            raise ModelError(f"two nodes have the name {node.name!r}")
        named[node.name] = node
    return named


def data_edges(node: Any) -> list[Edge]:
    return [Edge.parse(text) for text in node.input if not text.startswith("^")]


def control_sources(node: Any) -> list[str]:
    return [text[1:] for text in node.input if text.startswith("^")]


def called(node: Any, library: Nodes) -> list[str]:
    """The functions that a node runs, each as often as it is emitted: a loop's test comes before it and inside it."""
    values = [*node.attr.values(), *([node.attr["cond"]] if "cond" in node.attr else [])]
    named = (function.name for value in values for function in (value.func, *value.list.func))
    return sorted(name for name in (node.op, *named) if name in library)


def expanded_size(function: str, library: Nodes, known: dict[str, int], depth: int = 1) -> int:
    """The nodes of a function once every call is replaced, which must be within the limit. `known` keeps the counts."""
    if function not in known:
        limits.CALLS.require(depth, f"the function {function!r}")
        known[function] = total = len(library[function].node_def)  # as which a call of itself counts
        for node in library[function].node_def:
            for name in called(node, library):
                total += expanded_size(name, library, known, depth + 1)
        limits.NODES.require(total, f"expanding the function {function!r}")
        known[function] = total
    return known[function]


def ordered(nodes: Nodes, wanted: Iterable[str], given: Collection[str], control: bool = False) -> list[Any]:
    """The nodes that `wanted` need, short of the `given` ones, each after its inputs."""

    def sources(node: Any) -> Iterator[str]:
        yield from (edge.node for edge in data_edges(node))
        yield from control_sources(node) if control else ()

    done: dict[str, Any] = {}
    path = {"": iter(wanted)}  # the open nodes, innermost last, with the inputs that are left to visit
    while path:
        reader = next(reversed(path))
        name = next(path[reader], None)
        if name is None:
            del path[reader]
            if path:
                done[reader] = nodes[reader]
        elif name in done or name in given:
            continue
        elif not name or name not in nodes:
            raise ModelError(f"{f'layer {reader!r}' if reader else 'a result'} needs {name!r}, which nothing defines")
        elif name in path:
            raise _cycle(nodes, list(path)[list(path).index(name) :])
        else:
            path[name] = sources(nodes[name])
    return list(done.values())


def _cycle(nodes: Nodes, names: list[str]) -> Exception:
    if any(nodes[name].op.endswith("NextIteration") for name in names):
        return UnsupportedError(f"layer {names[0]!r} is in a loop of Switch and Merge nodes; {FUNCTIONAL_MEND}")
    return ModelError(f"the graph has a cycle through {', '.join(map(repr, names[:4]))}")
