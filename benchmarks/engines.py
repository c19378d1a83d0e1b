"""The engines that the speed suite times, each with fixed shapes and its best float32 settings for latency."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import netfold as nf
from netfold.verification.peers import Peer, open_onnxruntime

Shapes = Mapping[str, tuple[int, ...]]
NETFOLD = "netfold"


def _netfold(path: Path, shapes: Shapes, threads: int) -> Peer:
    return Peer(NETFOLD, nf.compile(path, "cpu", threads=threads, shapes=shapes).run)


def _onnxruntime(path: Path, shapes: Shapes, threads: int) -> Peer:
    return open_onnxruntime(path, threads, shapes=shapes)


def _openvino(path: Path, shapes: Shapes, threads: int) -> Peer:
    os.environ["CI"] = "true"  # it sends no usage report where this is set
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
        "ENABLE_CPU_PINNING": False,  # it would pin the thread that the other engines run on
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    names = [output.get_node().get_friendly_name().removesuffix("/sink_port_0") for output in model.outputs]
    return Peer("OpenVINO", lambda feeds: dict(zip(names, request.infer(feeds, share_inputs=True).to_tuple())))


# The names are also those of the installed distributions.
ENGINES: dict[str, Callable[[Path, Shapes, int], Peer]] = {
    NETFOLD: _netfold,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
}
