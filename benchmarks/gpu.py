"""Times the gpu target in float16 beside eager PyTorch and torch.compile, and prints a Markdown table.

Every engine reads the same tensors on the device, and a call ends with its result in the host's memory. Outputs are
compared first. The engines then take turns in one process, and each is scored by its lower quartile.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import triton
from torch import Tensor, nn

import netfold as nf
from benchmarks.gpu_models import NETWORKS, Network
from benchmarks.harness import command_line, isolated, markdown
from netfold.verification.timing import time_in_turns

Call = Callable[[], np.ndarray]
Peer = Callable[[nn.Module], Callable[..., Tensor]]

NETFOLD, EAGER, COMPILED = "netfold", "eager", "torch.compile"
PEERS: Mapping[str, Peer] = {
    EAGER: lambda module: module,
    COMPILED: lambda module: torch.compile(module, mode="reduce-overhead", dynamic=False),
}
_WARM_UP_CALLS = 5  # torch.compile captures its graph on the third
_ERROR_ALLOWED = 3  # times that of eager PyTorch in float16, each measured against float32
_ATTENTION_OPSET = 23


@dataclass(frozen=True)
class Result:
    """`errors` are shares of the largest value of the float32 result. An engine that is wrong has no `seconds`."""

    model: str
    batch: int
    errors: dict[str, float]
    seconds: dict[str, float]

    @property
    def ratio(self) -> float | None:
        peers = [seconds for name, seconds in self.seconds.items() if name != NETFOLD]
        return min(peers) / self.seconds[NETFOLD] if peers and NETFOLD in self.seconds else None


def _halves(inputs: Sequence[Tensor], device: str) -> tuple[Tensor, ...]:
    return tuple(each.to(device, torch.float16 if each.is_floating_point() else None) for each in inputs)


def graph_of(module: nn.Module, inputs: Sequence[Tensor]) -> nf.Graph:
    """In float16, by way of ONNX, which works with more versions of PyTorch than netfold's own importer."""
    half, examples = copy.deepcopy(module).half(), _halves(inputs, "cpu")
    return nf.load(torch.onnx.export(half, examples, opset_version=_ATTENTION_OPSET, verbose=False).model_proto)


def _peer_call(peer: Peer, module: nn.Module, inputs: Sequence[Tensor]) -> Call:
    """cuDNN is fastest on channels-last images, so they are converted before the timing."""
    run = peer(module)
    ready = [each.contiguous(memory_format=torch.channels_last) if each.ndim == 4 else each for each in inputs]

    def call() -> np.ndarray:
        with torch.inference_mode():
            return run(*ready).cpu().numpy()

    return call


def open_engines(network: Network, batch: int, device: str, peers: Mapping[str, Peer]) -> tuple[dict[str, Call], Call]:
    """Each engine's call, and that of the same network in float32."""
    module, drawn = network.module().half().float(), network.draw(batch)
    program, inputs = nf.compile(graph_of(module, drawn), "gpu"), _halves(drawn, device)
    half = copy.deepcopy(module).to(device, torch.float16, memory_format=torch.channels_last)
    calls = {
        NETFOLD: lambda: program(*inputs),
        **{name: _peer_call(peer, half, inputs) for name, peer in peers.items()},
    }
    wide = [each.float() if each.is_floating_point() else each for each in inputs]
    return calls, _peer_call(PEERS[EAGER], module.to(device), wide)


def errors_of(calls: Mapping[str, Call], exact: Call) -> dict[str, float]:
    expected = exact()
    return {name: float(np.abs(call() - expected).max() / np.abs(expected).max()) for name, call in calls.items()}


def is_right(name: str, errors: Mapping[str, float]) -> bool:
    return errors[name] <= _ERROR_ALLOWED * errors[EAGER]


def measure(model: str, batch: int) -> Result:
    torch.compiler.reset()
    calls, exact = open_engines(NETWORKS[model], batch, "cuda", PEERS)
    for call in [*calls.values()] * _WARM_UP_CALLS:
        call()
    errors = errors_of(calls, exact)
    timings = time_in_turns({name: call for name, call in calls.items() if is_right(name, errors)})
    return Result(model, batch, errors, {name: timing.score for name, timing in timings.items()})


def format_table(results: Sequence[Result]) -> str:
    engines = [NETFOLD, *PEERS]
    header = ["model", "batch", *(f"{name} (ms)" for name in engines), "speed ratio", "error", "eager's error"]
    rows = []
    for result in results:
        ratio = result.ratio
        times = [f"{result.seconds[name] * 1e3:.3f}" if name in result.seconds else "wrong" for name in engines]
        errors = [f"{result.errors[name]:.1e}" for name in (NETFOLD, EAGER)]
        rows.append([result.model, str(result.batch), *times, "" if ratio is None else f"{ratio:.2f}", *errors])
    return markdown(header, rows)


@isolated()
def main() -> int:
    parser = command_line("gpu", __doc__, NETWORKS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--probe", action="store_true", help="only name the device")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} finds no GPU; set PYTHON to one whose PyTorch does", file=sys.stderr)
        return 1
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}\n", flush=True)
    if arguments.probe:
        return 0
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    results = []
    for model in arguments.models:
        for batch in arguments.batches:
            results.append(measure(model, batch))
            print(format_table(results[-1:]).splitlines()[-1], file=sys.stderr, flush=True)
    print(format_table(results))
    return 0 if all(NETFOLD in result.seconds for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
