"""TorchScript modules, traced or scripted, as modules that `torch.export` can trace."""

from __future__ import annotations

import inspect
import io
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch._export.converter import TS2EPConverter

from netfold.importers.torch.flattening import bind, is_tensor, map_leaves, parameters_of
from netfold.importers.torch.quiet import quietly
from netfold.importers.torch.tensors import to_tensor

_OPERATORS = ("add", "sub", "mul", "floordiv", "neg", "eq", "ne", "lt", "le", "gt", "ge")
# TorchScript's own versions fix every size that they are given, and its interpolation also rounds the scale.
_PYTHON_FUNCTIONS = {
    **{f"aten.{name}.int": getattr(operator, name) for name in _OPERATORS},
    "aten.remainder.int": operator.mod,
    **{
        f"aten.__interpolate.{overload}": torch.nn.functional.interpolate
        for overload in ("default", "scale_list", "size_list", "size_list_scale_list")
    },
}


def recorded_types(script: Any) -> dict[str, Any]:
    """The element types of the inputs that a module was traced on."""
    types = zip(parameters_of(script), (value.type() for value in list(script.forward.graph.inputs())[1:]))
    return {formal.name: own.dtype() for formal, own in types if isinstance(own, torch.TensorType) and own.scalarType()}


class _GraphOnly(TS2EPConverter):  # type: ignore[misc]
    """Stops before the converter's own export, which would make every size free and some of them fixed again."""

    def retrace_as_exported_program(self, module: Any, constants: Any) -> Any:
        return SimpleNamespace(module=module, state_dict={})


class PlainModule(torch.nn.Module):  # type: ignore[misc]
    """The graph of a script module in Python, with the same parameters of `forward`."""

    def __init__(self, script: Any, example_inputs: Any) -> None:
        super().__init__()
        signature = inspect.Signature(parameters_of(script))

        def in_order(*args: Any, **kwargs: Any) -> Sequence[Any]:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return bound.args

        def forward(*args: Any, **kwargs: Any) -> Any:
            return self.get_submodule("script")(*in_order(*args, **kwargs))

        examples = map_leaves(_as_tensor, bind(script, example_inputs))
        with quietly("PyTorch cannot convert its TorchScript"):
            converted = _GraphOnly(_copy(script), tuple(in_order(**examples))).convert().module
            self.add_module("script", _with_python_functions(converted))
        forward.__signature__ = signature  # type: ignore[attr-defined]
        self.forward = forward


def _copy(script: Any) -> Any:
    """The converter rewrites the graph that it is given, and even a deep copy shares that graph."""
    file = io.BytesIO()
    torch.jit.save(script, file)
    file.seek(0)
    return torch.jit.load(file)


def _with_python_functions(module: Any) -> Any:
    for inner in module.modules():
        if isinstance(inner, torch.fx.GraphModule):
            for node in inner.graph.nodes:
                node.target = _PYTHON_FUNCTIONS.get(str(node.target), node.target)
            inner.recompile()
    return module


def _as_tensor(path: Any, leaf: Any) -> Any:
    return to_tensor(leaf) if is_tensor(leaf) and not isinstance(leaf, torch.Tensor) else leaf
