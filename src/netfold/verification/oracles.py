"""Choosing what to compare a program with, and doing so."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from netfold import targets
from netfold.errors import OptionError, UnsupportedError
from netfold.exporters.preparation import all_nodes
from netfold.importers.sources import CheckedSource, kind_of
from netfold.ir import Array, Graph, TensorType
from netfold.ops import Dequantize
from netfold.runtime.executable import Options
from netfold.runtime.feeds import Feeds
from netfold.runtime.program import Program
from netfold.verification.comparison import TOLERANCE
from netfold.verification.peers import Peer, has_onnxruntime, open_onnxruntime
from netfold.verification.report import Report
from netfold.verification.rounding import compare_results, quantises_activations
from netfold.verification.samples import complete_feeds


@dataclass(frozen=True)
class Oracle:
    """`notes` say why this is not the source's own runtime."""

    peer: Peer
    notes: tuple[str, ...] = ()


def choose_oracle(graph: Graph, source: CheckedSource | None, edited: bool = False) -> Oracle:
    """The source in its own runtime where that can load it, and otherwise the unoptimised graph on `ref`.

    `edited` says that the graph was loaded with other shapes or outputs than the source declares.
    """
    try:
        return Oracle(own_runtime(graph, source, edited))
    except UnsupportedError as error:
        reason = str(error)
    peer = Peer("the unoptimised graph on ref", targets.compile_graph(graph, "ref", Options()).run)
    return Oracle(peer, (f"the import itself was not checked: {reason}",))


def own_runtime(graph: Graph, source: CheckedSource | None, edited: bool) -> Peer:
    if source is None:
        raise UnsupportedError("a graph was given without its source")
    kind = kind_of(source)
    if kind == "nf":
        raise UnsupportedError("no other runtime reads a .nf file")
    if kind == "torch":
        from netfold.verification.pytorch import open_pytorch

        return open_pytorch(source, graph)
    if kind == "tensorflow":
        from netfold.verification.tensorflow import open_tensorflow

        return open_tensorflow(source, graph)
    if kind == "tflite":
        from netfold.verification.litert import open_litert

        return open_litert(source, graph)
    if not has_onnxruntime():
        raise UnsupportedError("ONNX Runtime is not installed (pip install onnxruntime)")
    shapes = {value.name: value.shape for value in graph.inputs if value.type.ranked} if edited else None
    outputs = [output.name for output in graph.outputs] if edited else None
    blocks = any(isinstance(node.op, Dequantize) and node.op.block_size for node in all_nodes(graph))
    return open_onnxruntime(source, optimise=False, shapes=shapes, outputs=outputs, precise=blocks)


def verify_program(
    program: Program, oracle: Oracle, feeds: Feeds | None = None, seed: int = 0, tolerance: float | None = None
) -> Report:
    """Runs both on `feeds`, with random values for the inputs that it lacks."""
    if tolerance is not None and not tolerance >= 0:
        raise OptionError(f"the tolerance must be 0 or more, not {tolerance}")
    given = {} if feeds is None else feeds
    arrays = complete_feeds(program.graph, given, seed)
    actual, expected = program.run(arrays), oracle.peer.run(arrays)
    inputs, flat = describe_inputs(arrays, given, seed), flat_outputs(expected)
    threads = program.options.threads
    subject = f"netfold on {program.target}"
    if program.target != "ref":
        subject += f" with {threads} thread{'s' * (threads > 1)}"
    comparisons = compare_results(program.graph, arrays, actual, expected, tolerance)
    rounds = tolerance is None and quantises_activations(program.graph)
    share = TOLERANCE if tolerance is None else tolerance
    return Report(subject, oracle.peer.name, inputs, share, comparisons, oracle.notes + flat, rounds)


def describe_inputs(arrays: Mapping[str, Array], given: Collection[str], seed: int) -> tuple[str, ...]:
    return tuple(
        f"{name!r}: {TensorType(array.dtype, array.shape)}, {'as given' if name in given else f'random (seed {seed})'}"
        for name, array in arrays.items()
    )


def flat_outputs(outputs: Mapping[str, Array]) -> tuple[str, ...]:
    """A note for each output that would hide most faults."""
    return tuple(
        f"every element of {name!r} is {array.flat[0]!s}, which proves little; try real inputs"
        for name, array in outputs.items()
        if array.size > 1 and ((array == array.flat[0]) | (array != array)).all()
    )
