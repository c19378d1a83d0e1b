"""A graph as ncnn's two files."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from netfold.exporters import ExportOptions, Written
from netfold.exporters.ncnn.ends import model_batch, with_blob_ends
from netfold.exporters.ncnn.layer import Layer
from netfold.exporters.ncnn.listing import Listing
from netfold.exporters.ncnn.lowering import Lowering
from netfold.exporters.ncnn.weights import write_weights
from netfold.exporters.refusal import refuse
from netfold.ir import Graph
from netfold.passes import optimise


def write(graph: Graph, path: Path, options: ExportOptions) -> Written:
    """Writes `path` and the .bin file beside it, or refuses before it writes anything."""
    graph = optimise(graph)
    lowering = Lowering(model_batch(graph))
    blobs, ports, problems = with_blob_ends(graph, lowering.batch)
    layers = lowering.run(blobs)
    refuse("ncnn", [*problems, *lowering.problems(layers)])
    listing = Listing(layers, ports)
    refuse("ncnn", listing.problems)

    weights = (weight for node in layers.nodes if isinstance(node.op, Layer) for weight in node.op.weights)
    data = path.with_suffix(".bin")
    write_weights(data, weights, options.fp16)
    path.write_bytes(str(listing).encode())
    counts = dict(Counter(line.kind for line in listing.lines).most_common())
    return Written("ncnn", counts, (data.name,), (), ports, ())
