"""ONNX's standard backend interface. Use this module itself, or its `Backend`, wherever one is expected.

Keywords of `netfold.compile`, such as `target` and `threads`, are passed on to it. Any other keyword is ignored, since
ONNX's test runner passes its own.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, defs, helper, numpy_helper
from onnx.backend import base

from netfold import api
from netfold.errors import InputError, NetfoldError, OptionError
from netfold.runtime.program import Program

_COMPILE_KEYWORDS = frozenset(inspect.signature(api.compile).parameters)


class PreparedModel(base.BackendRep):
    def __init__(self, program: Program) -> None:
        self.program = program
        self._results = base.namedtupledict("Outputs", [output.name for output in program.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. The results are indexed by place or by name."""
        results = self.program.run(_by_name([value.name for value in self.program.inputs], inputs))
        return self._results(*results.values())


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            api.load(model)
        except NetfoldError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise OptionError(f"the ONNX backend has the device 'CPU', and no {device!r}")
        return PreparedModel(api.compile(model, **{name: kwargs[name] for name in _COMPILE_KEYWORDS & kwargs.keys()}))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """A list of inputs skips those that the node leaves out. `opset_version` defaults to the newest."""
        given = _by_name([name for name in node.input if name], inputs)
        feeds = {name: np.asarray(feed) for name, feed in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version", 1 if node.domain else defs.onnx_opset_version())
        opsets = {"": defs.onnx_opset_version(), node.domain: version}
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, results),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.run_model(model, feeds, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(listed) != len(names):
            raise InputError(f"the model takes {len(names)} input(s) ({', '.join(names)}), but was given {len(listed)}")
        inputs = dict(zip(names, listed))
    return {name: numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for name, x in inputs.items()}


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
