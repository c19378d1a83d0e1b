"""From a PyTorch source to a canonical graph."""

from __future__ import annotations

from typing import Any

import torch

from netfold.errors import UnsupportedError
from netfold.importers.torch import converters  # noqa: F401
from netfold.importers.torch.arguments import name_of
from netfold.importers.torch.decomposition import decomposed
from netfold.importers.torch.symbols import Symbols
from netfold.importers.torch.tensors import element_type, to_array
from netfold.importers.torch.translation import KeptWholeError, Translation, calls_in, is_known
from netfold.ir import Graph
from netfold.ops import GraphBuilder


def load(source: Any, shapes: Any = None, outputs: Any = None) -> Graph:
    if not isinstance(source, torch.export.ExportedProgram):
        given = source.example_inputs
        given = tuple(given) if isinstance(given, list | tuple) else (given,)
        source = torch.export.export(source.module, given, dynamic_shapes=source.dynamic_shapes)
    declined: set[Any] = set()
    while True:
        try:
            return _import(decomposed(source, declined))
        except KeptWholeError as error:
            if error.target in declined:
                raise UnsupportedError(str(error)) from None
            declined.add(error.target)


def _import(program: Any) -> Graph:
    if unknown := {name_of(node.target) for node in calls_in(program.graph_module) if not is_known(node)}:
        raise UnsupportedError(f"netfold cannot import {sorted(unknown)}")
    b, symbols, operands = GraphBuilder(), Symbols(), []
    stored = {**program.state_dict, **program.constants}
    for spec, node in zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder")):
        recorded = node.meta.get("val")
        if spec.target is not None:
            operands.append(b.constant(to_array(stored[spec.target])))
        elif isinstance(recorded, torch.Tensor):
            operands.append(b.input(node.name, element_type(recorded.dtype), map(symbols.input_size, recorded.shape)))
        else:
            operands.append(recorded)
    results = Translation(b, symbols).run(program.graph_module, operands)
    kept = [item for item, spec in zip(results, program.graph_signature.output_specs) if spec.target is None]
    return b.finish({f"out{place}": value for place, value in enumerate(kept)})
