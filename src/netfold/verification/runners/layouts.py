"""Arrays between the source's terms and those of a TFLite or circle file.

A port's layout is `NHWC`, `scalar` (held as one element) or `unchanged`, and then the source's element type.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from netfold.errors import InputError
from netfold.exporters import Port
from netfold.ir import Array


def stored_inputs(path: Path, ports: Sequence[Port], feeds: Mapping[str, Array]) -> list[Array]:
    inputs = [port for port in ports if port.is_input]
    if unknown := set(feeds) - {port.name for port in inputs}:
        raise InputError(f"{path.name} has no input {min(unknown)!r}")
    arrays = []
    for port in inputs:
        array = np.asarray(feeds[port.name])
        array = array.reshape(1) if port.layout.startswith("scalar") else array
        moved = np.moveaxis(array, 1, -1) if port.layout.startswith("NHWC") else array
        arrays.append(np.asarray(moved, port.dtype, order="C"))
    return arrays


def source_outputs(ports: Sequence[Port], arrays: Sequence[Array]) -> dict[str, Array]:
    outputs = {}
    for port, array in zip((port for port in ports if not port.is_input), arrays, strict=True):
        order, dtype = port.layout.split()
        array = array.reshape(()) if order == "scalar" else array
        outputs[port.name] = np.array(np.moveaxis(array, -1, 1) if order == "NHWC" else array, dtype)
    return outputs
