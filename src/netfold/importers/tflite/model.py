"""From a TFLite or circle file to a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from netfold import limits
from netfold.errors import ModelError, UnsupportedError, about
from netfold.importers.signature import Shapes, input_shapes, require_freed
from netfold.importers.tflite.converters import CONVERTERS
from netfold.importers.tflite.interface import choose_interface
from netfold.importers.tflite.reader import File, Operator, Signature, read_file
from netfold.importers.tflite.translation import Translation
from netfold.ir import Graph
from netfold.ops import GraphBuilder
from netfold.ops.quant_params import QuantParams


def load(source: Path | bytes, shapes: Shapes | None = None, outputs: Sequence[str] | None = None) -> Graph:
    with about(_name(source)):
        file, shapes = read_file(source), shapes or {}
        interface = choose_interface(file, outputs)
        _require_known_ops(file, interface)
        graph = file.subgraphs[interface.subgraph]
        tensors = {name: graph.tensors[index] for name, index in interface.inputs.items()}
        # A file spells a scalar and an unknown rank alike, unless it says that it has a rank.
        declared = {
            name: tensor.declared if tensor.shape or tensor.table.hasRank or name not in shapes else None
            for name, tensor in tensors.items()
        }
        b = GraphBuilder()
        sizes = input_shapes(declared, shapes)
        inputs = {interface.inputs[name]: b.input(name, tensor.dtype, sizes[name]) for name, tensor in tensors.items()}
        results = Translation(file, graph, b, inputs).results(list(interface.outputs.values()))
        require_freed(declared, shapes, b.guards)
        return b.finish(dict(zip(interface.outputs, results)))


def input_names(source: Path | bytes) -> list[str]:
    with about(_name(source)):
        return list(choose_interface(read_file(source), None).inputs)


def interface_scales(source: Path | bytes) -> dict[str, QuantParams]:
    """The scale and the zero point of each input and output that is quantized per tensor."""
    with about(_name(source)):
        file = read_file(source)
        interface = choose_interface(file, None)
        tensors = file.subgraphs[interface.subgraph].tensors
        ports = {name: tensors[index].quantization for name, index in (interface.inputs | interface.outputs).items()}
        return {name: params for name, params in ports.items() if params and params.is_per_tensor}


def _name(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "the data given as a model"


def _require_known_ops(file: File, interface: Signature) -> None:
    """Also that no subgraph calls itself, and that the calls do not multiply beyond the limit."""
    reached: dict[int, list[Operator]] = {}
    expanded: dict[int, int] = {}

    def visit(number: int, outputs: Sequence[int], callers: tuple[int, ...]) -> None:
        if number in callers:
            raise ModelError(f"subgraph {number} calls itself")
        limits.NESTING.require(len(callers), f"subgraph {number}")
        if number not in reached:
            reached[number] = file.subgraphs[number].needed(outputs)
            expanded[number] = len(reached[number])
            for role, called in (call for operator in reached[number] for call in operator.subgraphs.items()):
                visit(called, file.subgraphs[called].outputs, (*callers, number))
                expanded[number] += expanded[called] * (2 if role == "cond" else 1)  # before a loop, and inside it
            limits.NODES.require(expanded[number], f"expanding the calls of subgraph {number}")

    visit(interface.subgraph, list(interface.outputs.values()), ())
    unknown = Counter(op.name for operators in reached.values() for op in operators if op.name not in CONVERTERS)
    if unknown:
        listed = ", ".join(f"{name} ({count}×)" for name, count in sorted(unknown.items()))
        stateful = unknown.keys() & {"READ_VARIABLE", "LSTM", "RNN", "SVDF"}
        mend = "make the state an input and an output of the model, or " if stateful else ""
        raise UnsupportedError(f"netfold lacks these ops: {listed}; {mend}cut the model before them with outputs=")
