"""The lines of a .param file: layers and their blobs by name, with a Split wherever a blob has several readers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netfold.exporters import Port
from netfold.exporters.ncnn.checks import measuring
from netfold.exporters.ncnn.formulas import Rulers, Speller
from netfold.exporters.ncnn.layer import RENAMING, Formula, Layer, Parameter
from netfold.exporters.ncnn.ports import Names
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Graph, Node, Value
from netfold.ir.dims import Symbol

_MAGIC = 7767517
_ARRAY_KEY = -23300


@dataclass(frozen=True)
class Line:
    kind: str
    name: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    parameters: tuple[str, ...] = ()

    def __str__(self) -> str:
        counts = str(len(self.reads)), str(len(self.writes))
        blobs = *self.reads, *self.writes
        return " ".join((self.kind.ljust(24), self.name.ljust(24), *counts, *blobs, *self.parameters))


class Listing:
    """Of a graph of layers. `problems` are the layers whose parameters cannot be written."""

    def __init__(self, graph: Graph, ports: Sequence[Port], measured: Mapping[Symbol, tuple[str, int]]) -> None:
        """Each symbol in `measured` is the size of an input along an axis, counted from the end."""
        self.lines: list[Line] = []
        self.problems: list[tuple[Node, str]] = []
        self._layer_names, self._blob_names = Names(), Names([port.stored_name for port in ports])
        self._unread: dict[Value, list[str]] = {}
        self._given: dict[Value, list[str]] = {}
        for output, port in zip(graph.outputs, ports[len(graph.inputs) :]):
            self._given.setdefault(_written(output.value), []).append(port.stored_name)

        # An Input layer that nothing reads is gone from the graph, but the file keeps it.
        entries = {node.inputs[0]: node for node in graph.nodes if node.op.label == "Input"}
        inputs = [entries[value].output if value in entries else value for value in graph.inputs]
        by_name = {port.name: blob for port, blob in zip(ports, inputs)}
        self._rulers = Rulers(
            [*inputs, *(measuring(by_name[name], axis, key) for key, (name, axis) in measured.items())]
        )
        layers = [self._spelt(node) for node in graph.nodes if node.op.label not in ("Input", RENAMING)]
        layers[:0] = map(self._spelt, self._rulers.added.values())
        self._uses = Counter(blob for _, reads, _ in layers for blob in reads)
        for blob, port in zip(inputs, ports):
            name = port.stored_name
            sizes = self._spelt(blob.node)[2] if blob.node else ()
            self.lines.append(Line("Input", self._layer_names.fresh(name), (), (name,), sizes))
            self._share(blob, name)
        for node, reads, parameters in layers:
            name = self._layer_names.fresh(node.origin or node.op.label)
            writes = tuple(self._name(blob, name) for blob in node.outputs)
            copies = tuple(self._unread[blob].pop() for blob in reads)
            self.lines.append(Line(node.op.label, name, copies, writes, parameters))
            for blob, written in zip(node.outputs, writes):
                self._share(blob, written)

    def __str__(self) -> str:
        blobs = sum(len(line.writes) for line in self.lines)
        return "".join(f"{line}\n" for line in (_MAGIC, f"{len(self.lines)} {blobs}", *self.lines))

    def _spelt(self, node: Node) -> tuple[Node, list[Value], tuple[str, ...]]:
        """With the blobs that it reads, and its parameters as text."""
        assert isinstance(node.op, Layer)
        speller = Speller(node, self._rulers)
        try:
            texts = tuple(_parameter(number, value, speller) for number, value in node.op.parameters)
        except Inexpressible as reason:
            self.problems.append((node, str(reason)))
            texts = ()
        return node, list(map(_written, speller.blobs)), texts

    def _name(self, blob: Value, layer: str) -> str:
        given = self._given.get(blob, [])
        return given.pop() if len(given) == 1 and not self._uses[blob] else self._blob_names.fresh(layer)

    def _share(self, blob: Value, name: str) -> None:
        """ncnn frees or overwrites a blob when it is read, so each reader and each output needs its own."""
        given, uses = self._given.get(blob, []), self._uses[blob]
        if not given and uses <= 1:
            self._unread[blob] = [name]
            return
        copies = [self._blob_names.fresh(f"{name}_{index}") for index in range(uses)]
        self.lines.append(Line("Split", self._layer_names.fresh(f"{name}_split"), (name,), (*copies, *given)))
        self._unread[blob] = copies


def _written(blob: Value) -> Value:
    while blob.op and blob.op.label == RENAMING:
        (blob,) = blob.operands
    return blob


def _parameter(number: int, value: Parameter, speller: Speller) -> str:
    if isinstance(value, tuple):
        return f"{_ARRAY_KEY - number}={','.join((str(len(value)), *map(_number, value)))}"
    if isinstance(value, Formula):
        value = speller.spell(value)
    return f'{number}="{value}"' if isinstance(value, str) else f"{number}={_number(value)}"


def _number(value: float) -> str:
    """Nine digits tell any two float32 apart. With sign and exponent, they fill the 15 characters that ncnn reads."""
    if not isinstance(value, float | np.floating):
        if not -(2**31) <= value < 2**31:
            raise Inexpressible(f"a .param file cannot hold {value}")
        return str(int(value))
    with np.errstate(over="ignore"):
        narrow = np.float32(value)
    if not math.isfinite(narrow):
        raise Inexpressible(f"a .param file cannot hold {narrow}")
    return np.format_float_scientific(narrow, unique=True, trim="0")
