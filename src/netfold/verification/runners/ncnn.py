"""Running a .param and .bin pair in the real ncnn."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netfold.errors import CompileError, InputError
from netfold.exporters import Port
from netfold.ir import Array, dtypes

_LOSSY_OPTIONS = ("use_fp16_storage", "use_fp16_packed", "use_fp16_arithmetic", "use_bf16_storage", "use_bf16_packed")


def load(path: Path, ports: Sequence[Port], threads: int = 1) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    """A port's layout is `batch`, `sample`, `whole` or `scalar`, and then the source's element type."""
    ncnn = importlib.import_module("ncnn")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = False
    net.opt.num_threads = threads
    for option in _LOSSY_OPTIONS:
        if hasattr(net.opt, option):
            setattr(net.opt, option, False)
    _require(net.load_param(str(path)), f"load {path.name}")
    _require(net.load_model(str(path.with_suffix(".bin"))), f"load {path.with_suffix('.bin').name}")

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        if unknown := set(feeds) - {port.name for port in ports if port.is_input}:
            raise InputError(f"{path.name} has no input {min(unknown)!r}")
        outputs = {}
        with net.create_extractor() as extractor:
            for port in ports:
                if port.is_input:
                    mat = _to_mat(ncnn, np.asarray(feeds[port.name]), port)
                    _require(extractor.input(port.stored_name, mat), f"take the input {port.name!r}")
            for port in ports:
                if not port.is_input:
                    status, mat = extractor.extract(port.stored_name)
                    _require(status, f"compute the output {port.name!r}")
                    outputs[port.name] = _from_mat(mat, port)
        return outputs

    return run


def _require(status: int, task: str) -> None:
    if status != 0:
        raise CompileError(f"ncnn could not {task}: it gave the status {status}")


def _to_mat(ncnn: Any, array: Array, port: Port) -> Any:
    stored = np.ascontiguousarray(array, port.dtype)
    if not array.size:
        raise InputError(f"the input {port.name!r} is empty, and ncnn has no empty blobs")
    if port.dtype == dtypes.INT32 and (stored != array).any():
        raise InputError(f"the input {port.name!r} does not fit in int32, which is all that ncnn has")
    carriage = port.layout.split()[0]
    if carriage == "batch":
        return ncnn.Mat(stored, batch_index=0).clone()
    return ncnn.Mat(stored.squeeze(0) if carriage == "sample" else stored).clone()


def _from_mat(mat: Any, port: Port) -> Array:
    carriage, dtype = port.layout.split()
    if mat.empty():
        raise CompileError(f"ncnn gave an empty blob for the output {port.name!r}")
    # A batch where the port has none is left in, so that the wrong shape is seen.
    batched = carriage == "batch" or getattr(mat, "n", 1) != 1
    array: Array = np.array(mat.numpy(batch_index=0) if batched else mat.numpy()).view(port.dtype)
    if carriage == "scalar" and array.shape == (1,):
        array = array.reshape(())
    return (array[np.newaxis] if carriage == "sample" else array).astype(dtype, copy=False)
