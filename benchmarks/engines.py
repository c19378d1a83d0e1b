"""The engines that the speed suite times, each with fixed shapes and its best float32 settings for latency."""

from __future__ import annotations

from collections.abc import Callable

import netfold as nf
from benchmarks import zoo
from benchmarks.first_result import openvino_settings
from benchmarks.harness import NO_USAGE_REPORTS, environment, shapes_of
from benchmarks.ncnn_peer import open_ncnn
from netfold import settings
from netfold.verification.peers import Peer, open_onnxruntime

Opener = Callable[[zoo.Model, int], Peer]
NETFOLD = "netfold"
NETFOLD_AVX2 = "netfold, AVX2"


def _netfold(model: zoo.Model, threads: int) -> Peer:
    return Peer(NETFOLD, nf.compile(model.path(), "cpu", threads=threads, shapes=shapes_of(model.feeds())).run)


def open_netfold_with_avx2(model: zoo.Model, threads: int) -> Peer:
    with environment(**{settings.INSTRUCTION_SET.variable: "avx2"}):
        peer = _netfold(model, threads)
        peer.run(model.feeds())  # whatever is compiled on the first call is held to AVX2 as well
    return peer


def _onnxruntime(model: zoo.Model, threads: int) -> Peer:
    return open_onnxruntime(model.path(), threads, shapes=shapes_of(model.feeds()))


@environment(**NO_USAGE_REPORTS)
def _openvino(model: zoo.Model, threads: int) -> Peer:
    import openvino

    core = openvino.Core()
    network = core.read_model(model.path())
    network.reshape({name: list(shape) for name, shape in shapes_of(model.feeds()).items()})
    request = core.compile_model(network, "CPU", openvino_settings(threads)).create_infer_request()
    names = [output.get_node().get_friendly_name().removesuffix("/sink_port_0") for output in network.outputs]
    return Peer("OpenVINO", lambda feeds: dict(zip(names, request.infer(feeds, share_inputs=True).to_tuple())))


# The names are also those of the installed distributions.
PEERS: dict[str, Opener] = {"onnxruntime": _onnxruntime, "openvino": _openvino, "ncnn": open_ncnn}
ENGINES: dict[str, Opener] = {NETFOLD: _netfold, **PEERS}
