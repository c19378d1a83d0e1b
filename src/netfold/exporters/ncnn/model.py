"""A graph as ncnn's two files."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from netfold.exporters import ExportOptions, Port, Written
from netfold.exporters.adaptation import adapted, never_empty
from netfold.exporters.assumptions import assumed_guards
from netfold.exporters.lowering import Lowering
from netfold.exporters.ncnn import advice
from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.ncnn.ends import model_batch, with_blob_ends
from netfold.exporters.ncnn.layer import Layer
from netfold.exporters.ncnn.listing import Listing
from netfold.exporters.ncnn.quantized.floats import in_floats
from netfold.exporters.ncnn.rules import STAGES, lookups
from netfold.exporters.ncnn.weights import write_weights
from netfold.exporters.refusal import refuse
from netfold.ir import Graph, Guard, dtypes
from netfold.ops import Broadcast, Constant, Dequantize, Reshape
from netfold.passes import optimise


@dataclass(frozen=True)
class Lowered:
    """`guards` are the conditions on sizes that the layers rely on, and that nothing checks."""

    layers: tuple[Layer, ...]
    listing: Listing
    ports: tuple[Port, ...]
    guards: tuple[Guard, ...]
    notes: tuple[str, ...]
    requantised: bool


def lower(graph: Graph) -> Lowered:
    """Raises UnsupportedError, with every source layer that ncnn cannot express."""
    source = never_empty(graph)
    batch = model_batch(source)
    lowering = Lowering(Layer, lambda: LayerBuilder(batch))
    floats = in_floats(optimise(adapted(source, float_pictures=True)))
    blobs, ports, problems = with_blob_ends(floats.graph, source, batch)
    lowered = lowering.run(blobs, STAGES)
    refuse("ncnn", [*problems, *lowering.problems(lowered, (Reshape, Broadcast, Constant), "ncnn has no such layer")])
    listing = Listing(lowered, ports)
    refuse("ncnn", listing.problems)
    layers = tuple(node.op for node in lowered.nodes if isinstance(node.op, Layer))
    guards = tuple(assumed_guards(source, lowered))
    notes = advice.notes(graph, guards, ports, any(layer.moves_batch for layer in layers))
    all_notes = *notes, *lookups.notes(lowered), *advice.quantization_notes(floats.changes)
    return Lowered(layers, listing, ports, guards, all_notes, floats.requantised)


def write(graph: Graph, path: Path, options: ExportOptions) -> Written:
    """Writes `path` and the .bin file beside it, or refuses before it writes anything."""
    model, data = lower(graph), path.with_suffix(".bin")
    weights = (weight for layer in model.layers for weight in (*layer.weights, *layer.scales))
    halves = any(isinstance(node.op, Constant) and node.output.dtype == dtypes.FLOAT16 for node in graph.nodes)
    quantized = any(isinstance(node.op, Dequantize) for node in graph.nodes)
    loss = write_weights(data, weights, options.fp16, halves, quantized)
    path.write_bytes(str(model.listing).encode())
    counts = dict(Counter(line.kind for line in model.listing.lines).most_common())
    notes, usage = (*model.notes, *loss), tuple(advice.usage(path, model.ports))
    return Written("ncnn", counts, (data.name,), notes, model.ports, usage, model.requantised)
