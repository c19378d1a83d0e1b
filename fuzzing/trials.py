"""What a reader must do with any bytes: raise a NetfoldError, or give a graph that is valid and safe to run."""

from __future__ import annotations

import contextlib
import importlib
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

import numpy as np

import netfold as nf
from fuzzing import mutators
from netfold import ops
from netfold.ir import Array, DType, Graph, Node, dims
from netfold.ir.interpreter import evaluate_node
from netfold.ir.text import format_graph, parse_graph
from netfold.ir.verifier import nested_graphs, verify_graph
from netfold.ops.constants import scalar_constant

_SMALL = 20_000  # elements in a tensor
_MOST_TURNS = 20
_FREE_SIZE = 4


class FaultError(Exception):
    """A promise is broken, though nothing foreign was raised."""


def _read_text(data: bytes) -> Graph:
    """Text runs only as part of a .nf file, whose importer adds the guards."""
    text = data.decode(errors="replace")
    graph = parse_graph(text)
    with _no_refusal("what was parsed does not print and parse back"):
        parse_graph(format_graph(graph, inline_weights=True))
    return nf.load(mutators.sealed({"graph": text, "weights": []}))


@dataclass(frozen=True)
class Reader:
    """`modules` are those that `read` would import on first use."""

    read: Callable[[bytes], Graph]
    change: Callable[[bytes, Random], bytes]
    modules: tuple[str, ...]


def _importer(name: str) -> Callable[[bytes], Graph]:
    """Not `load`, which would hand a file with a damaged head to another reader."""

    def read(data: bytes) -> Graph:
        graph: Graph = importlib.import_module(f"netfold.importers.{name}").load(data)
        return graph

    return read


READERS = {
    "nf": Reader(_importer("nf"), mutators.mutate_container, ("netfold.importers.nf",)),
    "text": Reader(_read_text, mutators.mutate_text, ("netfold.importers.nf",)),
    "tflite": Reader(_importer("tflite"), mutators.mutate_flatbuffer, ("netfold.importers.tflite",)),
    "graphdef": Reader(_importer("tensorflow"), mutators.mutate_graph_def, ("netfold.importers.tensorflow",)),
}


def try_file(reader: str, data: bytes, cpu_share: int = 24) -> str:
    """How far the file got. Whatever this raises is a fault. One small graph in `cpu_share` runs on cpu too."""
    try:
        graph = READERS[reader].read(data)
    except nf.NetfoldError:
        return "refused"
    verify_graph(graph)
    sizes = _chosen_sizes(graph)
    if not _is_small(graph, sizes):
        return "read"
    feeds = {value.name: _feed(value.dtype, _shape(value.shape, sizes)) for value in graph.inputs}
    try:
        nf.compile(graph, "ref", threads=1).run(feeds)
        _check_types(graph, feeds, sizes)
        if zlib.crc32(data) % cpu_share:
            return "ref"
        nf.compile(graph, "cpu", threads=1).run(feeds)
    except nf.CompileError:
        raise
    except nf.NetfoldError:
        return "read"
    return "cpu"


@contextlib.contextmanager
def _no_refusal(problem: str) -> Iterator[None]:
    try:
        yield
    except nf.NetfoldError as error:
        raise FaultError(f"{problem}: {error}") from error


def _chosen_sizes(graph: Graph) -> dict[str, int]:
    free = {symbol for value in graph.inputs for size in value.shape or () for symbol in dims.symbols_of(size)}
    return {symbol.name: min(max(_FREE_SIZE, symbol.low), symbol.high) for symbol in free}


def _shape(shape: dims.Shape | None, sizes: dict[str, int]) -> tuple[int, ...]:
    """A size that depends on data counts as 1."""
    bound = (dims.substitute(size, sizes) for size in shape or ())
    return tuple(max(size, 0) if isinstance(size, int) else 1 for size in bound)


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for inner in nested_graphs(node.op):
            yield from _nodes(inner)


def _is_small(graph: Graph, sizes: dict[str, int]) -> bool:
    """A valid loop may never end, so its count must be a small constant, or a feed."""
    nodes = list(_nodes(graph))
    for count in (node.inputs[0] for node in nodes if isinstance(node.op, ops.Loop)):
        turns = 1 if count in graph.inputs else scalar_constant(count)
        if turns is None or turns > _MOST_TURNS:
            return False
    shapes = [_shape(value.shape, sizes) for value in (*graph.inputs, *(y for node in nodes for y in node.outputs))]
    counts = (math.prod(max(size, 1) for size in shape) for shape in shapes)
    return max(counts, default=0) <= _SMALL


def _feed(dtype: DType, shape: tuple[int, ...]) -> Array:
    return (np.arange(1, math.prod(shape) + 1) % 2).astype(dtype).reshape(shape)


def _check_types(graph: Graph, feeds: dict[str, Array], sizes: dict[str, int]) -> None:
    """Native code trusts the types, so each must be that of the array that the op's meaning gives."""
    values, sizes = {**graph.defaults, **{value: feeds[value.name] for value in graph.inputs}}, dict(sizes)
    for node in graph.nodes:
        results = evaluate_node(node, [values[value] for value in node.inputs], sizes, graph.guards)
        for value, result in zip(node.outputs, results, strict=True):
            if value.type.ranked and (value.dtype, _shape(value.shape, sizes)) != (result.dtype, result.shape):
                raise FaultError(f"{node.op.name} is mistyped: {value.type}, but {result.dtype}{list(result.shape)}")
            values[value] = result
