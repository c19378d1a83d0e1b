"""Exporting a model: write a draft, run it against the source, and only then put it in place."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from netfold import targets
from netfold.errors import CompileError, InputError, NetfoldError, UnsupportedError
from netfold.exporters import ExportOptions, Written, format_of, nf
from netfold.exporters.preparation import all_nodes, count_ops, prepare
from netfold.exporters.staging import own_data_files, staged, unused_data_name
from netfold.importers.contents import is_whole
from netfold.importers.sources import CheckedSource, import_source, kind_of
from netfold.ir import Array, Graph, Value, dtypes
from netfold.ir.verifier import nested_graphs
from netfold.ops import Broadcast, Constant, Random
from netfold.runtime.executable import Options
from netfold.runtime.feeds import Feeds
from netfold.verification.child import run_in_child
from netfold.verification.comparison import TOLERANCE
from netfold.verification.oracles import Oracle, choose_oracle, describe_inputs, flat_outputs
from netfold.verification.peers import open_onnxruntime
from netfold.verification.report import ExportReport, Report
from netfold.verification.rounding import compare_results, quantises_activations
from netfold.verification.runners import RUNNERS
from netfold.verification.samples import complete_feeds

HALF_TOLERANCE = 2e-2
DEVICE_TOLERANCE = 1e-3  # runtimes for small devices use wide Winograd tiles and rough exponentials


@dataclass(frozen=True)
class Check:
    """`edited` says that the graph was loaded with other shapes or outputs than its source declares."""

    feeds: Feeds | None = None
    seed: int = 0
    tolerance: float | None = None
    edited: bool = False


def convert(
    graph: Graph, source: CheckedSource | None, path: Path, options: ExportOptions, check: Check | None
) -> ExportReport:
    """Raises CompileError, and leaves what was at `path`, if the new file answers differently."""
    suffix = format_of(path, options)
    ops, source_files, size = count_ops(graph), [], None
    if isinstance(source, Path | bytes):
        size = len(source) if isinstance(source, bytes) else source.stat().st_size if is_whole(source) else None
    summary = None
    if source is not None and kind_of(source) == "onnx":
        from netfold.formats.onnx import summarise

        summary = summarise(cast(Any, source))
        ops = dict(summary.ops) if suffix == ".onnx" else ops
        if isinstance(source, Path):
            source_files = [source.parent / name for name in summary.data_files if (source.parent / name).exists()]
            size = sum(file.stat().st_size for file in (source, *source_files))

    with staged(path, together=suffix == ".param") as draft:
        superseded = _superseded(path, source, source_files) if suffix == ".onnx" else []
        if suffix == ".onnx":
            from netfold.exporters import onnx

            written = onnx.write(graph, draft, unused_data_name(path), options, summary)
        elif suffix == ".param":
            from netfold.exporters import ncnn

            written = ncnn.write(graph, draft, options)
        elif suffix in (".tflite", ".circle"):
            from netfold.exporters import tflite

            written = tflite.write(graph, draft, options)
        else:
            written = nf.write(prepare(graph, options.fp16), draft)
        outcome = _check(graph, source, draft, written, options, check) if check else "the check was turned off"
        if isinstance(outcome, Report) and not outcome.ok:
            raise CompileError(f"{path} was not written, since the new file failed its check.\n{outcome}")
    for file in superseded:
        file.unlink(missing_ok=True)
    return _report(path, written, outcome, ops, size)


def _superseded(path: Path, source: CheckedSource | None, source_files: list[Path]) -> list[Path]:
    """The data files of the model that is about to be replaced, less those that another source still needs."""
    from netfold.formats.onnx import summarise

    in_place = isinstance(source, Path) and source.parent.resolve() / source.name == path.parent.resolve() / path.name
    needed = set() if in_place else {file.resolve() for file in source_files}
    return [file for file in own_data_files(path, summarise(path).data_files) if file.resolve() not in needed]


def _report(
    path: Path, written: Written, outcome: Report | str, ops: Mapping[str, int], size: int | None
) -> ExportReport:
    files = (path, *map(path.with_name, written.data_files))
    return ExportReport(
        files=tuple(map(str, files)),
        format=written.format,
        ops_before=ops,
        ops_after=written.ops,
        bytes_before=size,
        bytes_after=sum(file.stat().st_size for file in files),
        check=outcome if isinstance(outcome, Report) else None,
        notes=written.notes
        if isinstance(outcome, Report)
        else (*written.notes, f"the file is unchecked, and was not compared with the source: {outcome}"),
        usage=written.usage,
    )


def _check(
    graph: Graph, source: CheckedSource | None, draft: Path, written: Written, options: ExportOptions, check: Check
) -> Report | str:
    """The comparison, or why the source gives no answer to compare with."""
    if written.stand_in:
        with tempfile.TemporaryDirectory(prefix="netfold-") as folder:
            twin = Path(folder, draft.name).with_suffix(".tflite")
            stand_in = replace(written.stand_in(twin), stand_in=None)
            outcome = _check(graph, source, twin, stand_in, options, check)
        note = f"{draft.name} itself was not run, since its runtime lacks some of its ops: its TFLite twin stood in"
        return replace(outcome, notes=(*outcome.notes, note)) if isinstance(outcome, Report) else outcome
    runner = RUNNERS.get(draft.suffix.lower())
    if runner and runner.absence:
        return runner.absence
    try:
        arrays = complete_feeds(graph, check.feeds, check.seed)
        oracle, expected = _expected(graph, source, arrays, check.edited)
    except InputError as error:
        if check.feeds:
            raise
        if not runner:
            import_source(draft)
        return f"the model refuses random inputs ({error}); give it real ones"
    try:
        notes: tuple[str, ...] = ()
        if runner:
            subject, actual = f"{draft.name} in {runner.name}", run_in_child(runner, draft, written.ports, arrays)
        else:
            from_onnx = source is not None and kind_of(source) == "onnx" and not oracle.notes
            subject, actual, notes = _actual(draft, arrays, must_run=from_onnx and options.opset is None)
    except NetfoldError as error:
        raise CompileError(f"{draft.name} was not written, since the new file does not run: {error}") from error
    halves = options.fp16 or computes_in_halves(graph)
    usual = HALF_TOLERANCE if halves else DEVICE_TOLERANCE if runner else TOLERANCE
    tolerance = usual if check.tolerance is None else check.tolerance
    drawn = _drawn_outputs(graph)
    if len(drawn) == len(graph.outputs):
        return f"{subject} runs, but every output depends on random numbers"
    inputs = describe_inputs(arrays, check.feeds or {}, check.seed)
    ours, theirs = ({name: array for name, array in side.items() if name not in drawn} for side in (actual, expected))
    comparisons = compare_results(
        graph, arrays, ours, theirs, check.tolerance, usual=usual, requantised=written.requantised
    )
    rounds = check.tolerance is None and quantises_activations(graph)
    if rounds and written.requantised:
        notes += ("the file has its own quantisation steps, so rounding to steps twice as wide was allowed for",)
    notes += oracle.notes + flat_outputs(expected)
    notes += tuple(f"{name!r} depends on random numbers, and was not compared" for name in drawn)
    against = oracle.peer.name if oracle.notes else f"the source in {oracle.peer.name}"
    return Report(subject, against, inputs, tolerance, comparisons, notes, rounds)


def computes_in_halves(graph: Graph) -> bool:
    """Weights that are only stored in 16 bits are the same numbers on both sides, and excuse nothing."""
    computed = (node for node in all_nodes(graph) if not isinstance(node.op, Constant | Broadcast))
    return any(dtypes.is_half(value.dtype) for node in computed for value in node.outputs)


def _drawn_outputs(graph: Graph) -> list[str]:
    """Those that follow from a random op, whose numbers differ between runtimes."""
    drawn: set[Value] = set()
    for node in graph.nodes:
        inner = (inner for nested in nested_graphs(node.op) for inner in all_nodes(nested))
        if not drawn.isdisjoint(node.inputs) or any(isinstance(each.op, Random) for each in (node, *inner)):
            drawn.update(node.outputs)
    return [output.name for output in graph.outputs if output.value in drawn]


def _expected(
    graph: Graph, source: CheckedSource | None, arrays: Mapping[str, Array], edited: bool
) -> tuple[Oracle, dict[str, Array]]:
    oracle = choose_oracle(graph, source, edited)
    try:
        return oracle, oracle.peer.run(arrays)
    except UnsupportedError as error:
        oracle = Oracle(choose_oracle(graph, None).peer, (f"the import itself was not checked: {error}",))
        return oracle, oracle.peer.run(arrays)


def _actual(draft: Path, arrays: Mapping[str, Array], must_run: bool) -> tuple[str, dict[str, Array], tuple[str, ...]]:
    """What ran the file, its outputs, and why that was not ONNX Runtime.

    With `must_run`, ONNX Runtime has run the source, and nothing that was asked for excuses it from running the file.
    """
    notes: tuple[str, ...] = ()
    if kind_of(draft) == "onnx":
        try:
            peer = open_onnxruntime(draft, optimise=False)
            return f"{draft.name} in {peer.name}", peer.run(arrays), ()
        except UnsupportedError as error:
            if must_run:
                raise
            notes = (f"the new file was checked by importing it again: {error}",)
    program = targets.compile_graph(import_source(draft), "ref", Options())
    return f"{draft.name}, loaded again and run on ref,", program.run(arrays), notes
