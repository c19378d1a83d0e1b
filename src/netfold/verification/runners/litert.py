"""Running a .tflite file in the real LiteRT."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netfold.exporters import Port
from netfold.ir import Array
from netfold.verification.runners.layouts import source_outputs, stored_inputs


def load(path: Path, ports: Sequence[Port], threads: int = 1) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    """With the default delegate, XNNPACK, as most users run it."""
    module = importlib.import_module("ai_edge_litert.interpreter")
    interpreter = module.Interpreter(model_content=path.read_bytes(), num_threads=threads)
    inputs = [details["index"] for details in interpreter.get_input_details()]
    allocated: list[list[tuple[int, ...]]] = []

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        arrays = stored_inputs(path, ports, feeds)
        shapes = [array.shape for array in arrays]
        if allocated != [shapes]:
            allocated.clear()
            for index, shape in zip(inputs, shapes):
                if shape:
                    interpreter.resize_tensor_input(index, shape, strict=True)
            interpreter.allocate_tensors()
            allocated.append(shapes)
        for index, array in zip(inputs, arrays):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return source_outputs(ports, [_output(interpreter, each) for each in interpreter.get_output_details()])

    return run


def _output(interpreter: Any, details: Mapping[str, Any]) -> Array:
    """`get_tensor` fails on an empty tensor whose size was found during the run."""
    is_empty = 0 in details["shape"]
    return np.asarray(
        np.zeros(details["shape"], details["dtype"]) if is_empty else interpreter.get_tensor(details["index"])
    )
