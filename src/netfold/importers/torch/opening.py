"""Every kind of PyTorch source as a trace, and as a function that runs in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _pytree as pytree

from netfold.importers.signature import Shapes
from netfold.importers.sources import TorchModule
from netfold.importers.torch import tracing
from netfold.importers.torch.archives import open_archive
from netfold.importers.torch.flattening import FlatModule
from netfold.importers.torch.tensors import to_array
from netfold.importers.torch.traces import Trace, shape_environment
from netfold.ir import Array


def _opened(source: Any) -> Trace | TorchModule:
    opened = open_archive(source) if isinstance(source, Path | bytes) else source
    if isinstance(opened, torch.export.ExportedProgram):
        environment = shape_environment(opened)
        was_loaded = environment is not None and not environment.var_to_sources
        return Trace.of_program(opened, opened._guards_code if was_loaded else ())
    return opened if isinstance(opened, Trace | TorchModule) else TorchModule(opened)


def trace_source(source: Any, shapes: Shapes) -> Trace:
    opened = _opened(source)
    if isinstance(opened, Trace):
        return opened
    module, examples = opened.module, opened.example_inputs
    tracing.require_evaluation_mode(module)
    if isinstance(module, torch.jit.ScriptModule):
        from netfold.importers.torch.scripts import PlainModule, recorded_types

        if examples is None:
            examples = tracing.examples_from_shapes(module, shapes, recorded_types(module))
        module = PlainModule(module, examples)
    elif examples is None:
        examples = tracing.examples_from_shapes(module, shapes, {})
    return tracing.trace_module(module, examples, opened.dynamic_shapes, shapes)


def input_names(source: Any) -> list[str]:
    """In order. Without example inputs, they are the parameters of `forward` that have no default."""
    opened = _opened(source)
    if isinstance(opened, Trace):
        return list(opened.recorded_inputs)
    if opened.example_inputs is None:
        return tracing.required_inputs(opened.module)
    return FlatModule(opened.module, opened.example_inputs).names


def eager_function(source: Any, names: Sequence[str]) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """From tensors by input name to results by output name. It changes neither the tensors nor the module."""
    opened = _opened(source)
    if isinstance(opened, Trace):
        return lambda tensors: opened.run(opened.program, [tensors[name] for name in opened.recorded_inputs])
    tracing.require_evaluation_mode(opened.module)
    examples = opened.example_inputs
    if examples is None:
        examples = tracing.keyed_inputs(opened.module, {name: torch.empty(0) for name in names})
    flat = FlatModule(opened.module, examples)
    devices = {name: tensor.device for name, tensor in zip(flat.names, flat.examples())}
    return lambda tensors: flat.run_eagerly([tensors[name].to(device) for name, device in devices.items()])


def example_arrays(source: Any) -> dict[str, Array]:
    """The example inputs of a module or a program in memory, by input name. Those without values are left out."""
    opened = _opened(source)
    if isinstance(opened, Trace):
        leaves = pytree.tree_leaves(opened.program.example_inputs or ())
        tensors = {name: leaf for name, leaf in zip(opened.inputs, leaves) if name}
    else:
        flat = None if opened.example_inputs is None else FlatModule(opened.module, opened.example_inputs)
        tensors = dict(zip(flat.names, flat.examples())) if flat else {}
    return {name: to_array(tensor) for name, tensor in tensors.items() if not (tensor.is_meta or is_fake(tensor))}
