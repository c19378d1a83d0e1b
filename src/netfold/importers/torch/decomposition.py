"""Bringing an exported program down to the ops that have converters, with no op that writes in place."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch.export.graph_signature import OutputKind

from netfold.errors import UnsupportedError
from netfold.importers.torch.arguments import name_of
from netfold.importers.torch.flattening import WRAPPED
from netfold.importers.torch.quiet import quietly
from netfold.importers.torch.table import converter_of
from netfold.importers.torch.tracing import exact_about_small_sizes
from netfold.importers.torch.translation import calls_among, is_known

_HARMLESS = (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION, OutputKind.TOKEN)


def decomposed(program: Any, declined: Collection[Any]) -> Any:
    """An op that has a converter stays whole, unless it is among `declined`."""
    calls = calls_among(program.graph.nodes)
    # Decomposing traces the whole program again, which takes longer than the rest of the import.
    if any(not is_known(node) or node.target in declined or _writes(node.target) for node in calls):
        with quietly("PyTorch cannot decompose it"), exact_about_small_sizes():
            table = torch.export.default_decompositions()
            for target in list(table.keys()):
                if converter_of(name_of(target)) and target not in declined:
                    del table[target]
            program = program.run_decompositions(table)
    updated = [spec.target for spec in program.graph_signature.output_specs if spec.kind not in _HARMLESS]
    if updated:
        names = ", ".join(repr(str(name).removeprefix(WRAPPED + ".")) for name in updated)
        mend = "take that state as an input and return its new value, or call .eval() before exporting"
        raise UnsupportedError(f"it updates its own {names}, but a graph keeps no state between calls; {mend}")
    return program


def _writes(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and bool(target._schema.is_mutable)
