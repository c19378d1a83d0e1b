"""TensorFlow as an oracle."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from netfold.errors import ModelError, UnsupportedError
from netfold.extras import require_extra
from netfold.importers.sources import CheckedSource
from netfold.importers.tensorflow.files import form_of, read_graph
from netfold.importers.tensorflow.freezing import open_served
from netfold.importers.tensorflow.quiet import quietly
from netfold.importers.tensorflow.topology import Edge, ordered
from netfold.ir import Array, Graph
from netfold.verification.peers import Peer

_Run: TypeAlias = Callable[[Mapping[str, Array]], Mapping[str, Any]]


def open_tensorflow(source: CheckedSource, graph: Graph) -> Peer:
    """A GraphDef in a session, and a SavedModel or a Keras model as itself, with its variables."""
    require_extra("tensorflow", "tensorflow", "TensorFlow")
    if not isinstance(source, Path | bytes):
        raise UnsupportedError("TensorFlow reads only its own files")
    try:
        with quietly("TensorFlow cannot load this model"):
            import tensorflow as tf

            call = _in_session(source, graph) if form_of(source) == "GraphDef" else _as_served(source, graph)
    except ModelError as error:
        raise UnsupportedError(str(error)) from error

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        with quietly("TensorFlow cannot run this model on these inputs", UnsupportedError):
            results = call({value.name: feeds[value.name] for value in graph.inputs})
            return {output.name: np.asarray(results[output.name]) for output in graph.outputs}

    return Peer(f"TensorFlow {tf.__version__}", run)


def _as_served(source: Path | bytes, graph: Graph) -> _Run:
    import tensorflow as tf

    served = open_served(source)
    if {value.name for value in graph.inputs} != set(served.inputs):
        raise UnsupportedError(f"TensorFlow feeds this model only through {', '.join(map(repr, served.inputs))}")
    for value in graph.inputs:
        declared = served.inputs[value.name].shape
        if not declared.is_compatible_with([size if isinstance(size, int) else None for size in value.shape]):
            raise UnsupportedError(f"TensorFlow takes {value.name!r} only in the shape {declared}")
    traced = tf.function(served.call).get_concrete_function(dict(served.inputs))
    if inner := [output.name for output in graph.outputs if output.name not in traced.structured_outputs]:
        raise UnsupportedError(f"TensorFlow does not return the inner values {', '.join(map(repr, inner))}")
    return lambda feeds: traced({name: tf.constant(feeds[name]) for name in served.inputs})


def _in_session(source: Path | bytes, graph: Graph) -> _Run:
    """Only what the outputs need, with a placeholder of any shape for each input."""
    import tensorflow as tf

    frozen = read_graph(source)
    fed = {Edge.parse(value.name): f"netfold_input_{place}" for place, value in enumerate(graph.inputs)}
    cut, wanted = {edge.node for edge in fed}, {output.name: Edge.parse(output.name) for output in graph.outputs}
    part = type(frozen.graph)(library=frozen.graph.library, versions=frozen.graph.versions)
    for name, value in zip(fed.values(), graph.inputs):
        part.node.add(name=name, op="Placeholder").attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
    for node in ordered(frozen.nodes, (edge.node for edge in wanted.values()), cut, control=True):
        inputs = [fed.get(Edge.parse(text), text) for text in node.input if text[:1] != "^" or text[1:] not in cut]
        kept = {name: value for name, value in node.attr.items() if name not in ("_class", "_output_shapes")}
        part.node.add(name=node.name, op=node.op, input=inputs, attr=kept)
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(part.SerializeToString()), name="")
    session = tf.compat.v1.Session(graph=imported)
    fetches = {name: f"{fed.get(edge, edge.node)}:{0 if edge in fed else edge.place}" for name, edge in wanted.items()}

    def run(feeds: Mapping[str, Array]) -> Any:
        return session.run(fetches, {f"{fed[Edge.parse(name)]}:0": array for name, array in feeds.items()})

    return run
