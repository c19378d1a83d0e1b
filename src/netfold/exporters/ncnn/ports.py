"""The model's inputs and outputs as blobs: how each carries the batch, and what it is called."""

from __future__ import annotations

import re
from collections.abc import Sequence

from netfold import names
from netfold.exporters import Port
from netfold.exporters.ncnn.builder import LayerBuilder, stored_type
from netfold.exporters.ncnn.layer import SIZE_PARAMETERS, Layer
from netfold.exporters.refusal import Inexpressible, port_node
from netfold.ir import Dim, Graph, Node, Output, Shape, TensorType, Value, dims
from netfold.ir.rebuilding import rebuild

_LONGEST_NAME = 240  # bytes; ncnn reads 255, and a suffix may follow


class Names(names.Names):
    """Those that a .param file can hold."""

    def fresh(self, hint: str) -> str:
        visible = "".join(letter if letter.isprintable() else "_" for letter in re.sub(r"\s", "_", hint))
        fits = len(visible.encode()) <= 255 and visible not in self.taken
        return super().fresh(visible if fits else visible.encode()[:_LONGEST_NAME].decode(errors="ignore"))


def model_batch(graph: Graph) -> Dim:
    """The leading size of the first input that has more axes."""
    return next((value.shape[0] for value in graph.inputs if value.type.ranked and value.rank > 1), 1)


def _carriage(b: LayerBuilder, type: TensorType) -> tuple[str, Shape]:
    """The port's layout, and the shape of its blob."""
    if not type.ranked:
        raise Inexpressible("its rank is unknown; fixed input sizes (--shape) would mend that")
    stored_type(type.dtype)
    shape = type.shape
    if 0 in shape:
        raise Inexpressible("ncnn has no empty blobs")
    if len(shape) > 5:
        raise Inexpressible("a Mat has at most four axes and a batch")
    if not shape:
        return "scalar", (1, 1)
    if len(shape) == 5 or (len(shape) > 1 and b.is_batch(shape[0])):
        return "sample" if shape[0] == 1 else "batch", shape
    return "whole", (1, *shape)


def with_blob_ports(graph: Graph, source: Graph, batch: Dim) -> tuple[Graph, tuple[Port, ...], list[tuple[Node, str]]]:
    """The graph with an Input layer for each input, and blobs as outputs.

    The ports name the element types of `source`. The last result lists the inputs and outputs that no blob can carry.
    """
    layouts, problems = [], []

    def carry(b: LayerBuilder, x: Value, is_input: bool) -> Shape | None:
        try:
            layout, shape = _carriage(b, x.type)
        except Inexpressible as reason:
            problems.append((port_node(b.origin, is_input), str(reason)))
            return None
        layouts.append(layout)
        return shape

    def start(b: LayerBuilder, x: Value) -> Value | None:
        if (shape := carry(b, x, True)) is None:
            return None
        given, sizes = (
            b.input(x.name, x.dtype, shape),
            zip(SIZE_PARAMETERS[len(shape) - 1], dims.static(shape[1:]) or ()),
        )
        return b.reshape(b.emit(Layer("Input", tuple(sorted(sizes)), (), (given.type,)), given), x.shape)

    def finish(b: LayerBuilder, output: Output, x: Value) -> Value:
        return x if (shape := carry(b, x, False)) is None else b.reshape(x, shape)

    blobs = rebuild(graph, b=LayerBuilder(batch), start=start, finish=finish)
    layouts = [f"{layout} {value.dtype.name}" for layout, (_, value, _) in zip(layouts, source.ports)]
    return blobs, () if problems else _ports(graph.ports, layouts), problems


def _ports(given: Sequence[tuple[str, Value, bool]], layouts: Sequence[str]) -> tuple[Port, ...]:
    """A name that the file can hold is kept, whatever the others must be changed to."""
    blobs, inputs = Names(), sum(is_input for _, _, is_input in given)
    stored = {}
    for place, (name, _, _) in enumerate(given):
        if name and name not in blobs.taken and Names().fresh(name) == name:
            stored[place] = blobs.fresh(name)
    ports = []
    for place, ((name, value, is_input), layout) in enumerate(zip(given, layouts)):
        blob = stored.get(place) or blobs.fresh(name or (f"in{place}" if is_input else f"out{place - inputs}"))
        ports.append(Port(name, blob, stored_type(value.dtype), is_input, layout))
    return tuple(ports)
