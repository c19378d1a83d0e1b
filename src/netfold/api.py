"""The public functions. Importers, passes and targets are imported when a call needs them."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from netfold import targets
from netfold.compilation import compile_source
from netfold.errors import OptionError
from netfold.exporters import ExportOptions, format_of
from netfold.importers.sources import Source, checked_source, import_source
from netfold.ir import Graph
from netfold.runtime import progress
from netfold.runtime.cores import usable_cores
from netfold.runtime.executable import Options
from netfold.runtime.feeds import Feeds
from netfold.runtime.program import Program
from netfold.verification.comparison import TOLERANCE
from netfold.verification.report import ExportReport, Report

Shapes: TypeAlias = Mapping[str, Sequence[int | str]]


def load(source: Source, *, shapes: Shapes | None = None, outputs: Sequence[str] | None = None) -> Graph:
    """Imports a model from a path, bytes, an `onnx.ModelProto` or `hf://owner/repo/file`.

    `shapes` overrides the shapes of the inputs that it names; each size is an int or a symbol's name.
    `outputs` names the tensors to compute in place of the model's own outputs.
    """
    return import_source(checked_source(source), _mapping(shapes), _names(outputs))


def compile(
    source: Graph | Source,
    target: str = "cpu",
    *,
    threads: int | None = None,
    fast_math: bool = True,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
) -> Program:
    """Compiles a graph, or any source that `load` takes.

    `threads` defaults to the physical cores that this process may use. `fast_math=False` turns off the algorithms
    that trade accuracy for speed. A program from a path or from bytes is kept in the cache on disk.
    """
    targets.require_known(target)
    options = Options(_thread_count(threads), fast_math)
    if isinstance(source, Graph):
        return targets.compile_graph(_graph(source, shapes, outputs), target, options)
    checked = checked_source(source)
    with progress.shown_if_slow():
        return compile_source(checked, _mapping(shapes), _names(outputs), target, options)


def verify(
    source: Graph | Source,
    target: str = "cpu",
    *,
    feeds: Feeds | None = None,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    threads: int | None = None,
    fast_math: bool = True,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
) -> Report:
    """Compiles a model and compares its outputs with those of the source's own runtime.

    Where that is not installed, or `source` is a graph, the unoptimised graph on `ref` takes its place.
    Inputs that `feeds` lacks are drawn from `seed`. `tolerance` is a share of each output's largest value.
    """
    from netfold.verification.oracles import choose_oracle, verify_program

    program = compile(source, target, threads=threads, fast_math=fast_math, shapes=shapes, outputs=outputs)
    original = None if isinstance(source, Graph) else checked_source(source)
    oracle = choose_oracle(program.graph, original, edited=bool(shapes or outputs))
    return verify_program(program, oracle, feeds, seed, tolerance)


def export(
    source: Graph | Source,
    path: str | os.PathLike[str],
    *,
    opset: int | None = None,
    fp16: bool = False,
    channels_last: bool = False,
    external_data: bool | None = None,
    check: bool = True,
    feeds: Feeds | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
) -> ExportReport:
    """Optimises a model and writes it in the format that the suffix of `path` names: .onnx or .nf.

    With `check`, the file is first run against the source, on `feeds` or on inputs drawn from `seed`. If they differ,
    CompileError is raised, and whatever was at `path` stays.
    """
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"the path to write must be a string or a Path, not a {type(path).__name__}")
    if tolerance is not None and not tolerance >= 0:
        raise OptionError(f"the tolerance must be 0 or more, not {tolerance}")
    target, options = Path(path).expanduser(), ExportOptions(opset, bool(fp16), bool(channels_last), external_data)
    format_of(target, options)
    original = None if isinstance(source, Graph) else checked_source(source)
    graph = _graph(source if original is None else original, shapes, outputs)

    from netfold.verification.conversion import Check, convert

    trial = Check(feeds, seed, tolerance, edited=bool(shapes or outputs)) if check else None
    return convert(graph, original, target, options, trial)


def _graph(source: Graph | Source, shapes: Shapes | None, outputs: Sequence[str] | None) -> Graph:
    if not isinstance(source, Graph):
        return load(source, shapes=shapes, outputs=outputs)
    if shapes is not None or outputs is not None:
        raise OptionError("shapes and outputs apply when a model is loaded: give them to load, or pass the file here")
    return source


def _mapping(shapes: Shapes | None) -> Shapes | None:
    if shapes is not None and not isinstance(shapes, Mapping):
        raise OptionError(f"shapes must map input names to shapes, as in {{'x': (1, 3, 224, 224)}}, not {shapes!r}")
    return shapes


def _names(outputs: Sequence[str] | None) -> Sequence[str] | None:
    return [outputs] if isinstance(outputs, str) else outputs


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return usable_cores()
    if not hasattr(threads, "__index__") or threads < 1:
        raise OptionError(f"threads must be a whole number of at least 1, not {threads!r}")
    return operator.index(threads)
