"""Choosing what to compare a program with."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from netfold import targets
from netfold.errors import UnsupportedError
from netfold.importers.sources import CheckedSource, kind_of
from netfold.ir import Array, Graph, dtypes
from netfold.ir.verifier import all_nodes
from netfold.ops import Dequantize
from netfold.runtime.executable import Options
from netfold.verification.peers import Peer, has_onnxruntime, open_onnxruntime

_INTEGER_KERNELS = frozenset(
    ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
)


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


def own_runtime(graph: Graph, source: CheckedSource | None, edited: bool, optimise: bool = False) -> Peer:
    """`optimise` turns on ONNX Runtime's graph optimiser."""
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
    opened = partial(open_onnxruntime, source, shapes=shapes, outputs=outputs, precise=blocks)
    if not optimise and _multiplies_signed_bytes(graph, source):
        with suppress(UnsupportedError):
            return opened(optimise=True)
    return opened(optimise=optimise)


def example_feeds(source: CheckedSource | None) -> dict[str, Array]:
    """What a PyTorch module or program was traced on, by input name."""
    if source is None or isinstance(source, Path | bytes) or kind_of(source) != "torch":
        return {}
    from netfold.importers.torch.opening import example_arrays

    return example_arrays(source)


def _multiplies_signed_bytes(graph: Graph, source: Any) -> bool:
    """Without VNNI, ONNX Runtime's integer kernels saturate on int8 weights, which only its optimiser mends."""
    if not any(value.dtype == dtypes.INT8 for node in all_nodes(graph) for value in node.outputs):
        return False
    from netfold.formats.onnx import summarise

    return not _INTEGER_KERNELS.isdisjoint(summarise(source).ops)
