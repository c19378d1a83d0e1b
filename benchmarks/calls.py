"""What a call itself costs: Silero VAD beside ONNX Runtime, and the CPU used between rare calls. Prints Markdown."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto, helper

import netfold as nf
from benchmarks import zoo
from benchmarks.engines import NETFOLD
from benchmarks.harness import command_line, isolated, markdown, require_right
from benchmarks.scaling import Writer
from benchmarks.speed import burst_seconds
from netfold.verification.peers import open_onnxruntime
from netfold.verification.timing import time_in_turns

_CALLS_A_SECOND = 10
_PACED_CALLS = 50
_PACED_THREADS = 2
_CHANNELS, _SIDE, _TRIAL_LAYERS = 32, 32, 8


def silero_table() -> str:
    """Both open the file with its sizes free: given fixed ones, ONNX Runtime rejects a branch that is never taken."""
    path, feeds, rows = zoo.SILERO.path(), zoo.SILERO.feeds(), []
    expected = open_onnxruntime(path, optimise=False).run(feeds)
    for threads in (1, 2):
        engines = {NETFOLD: nf.compile(path, threads=threads), "onnxruntime": open_onnxruntime(path, threads)}
        calls = {name: partial(engine.run, feeds) for name, engine in engines.items()}
        for name, call in calls.items():
            require_right(name, zoo.SILERO.name, call(), expected)
        ours, theirs = (timing.score for timing in time_in_turns(calls, burst_seconds=burst_seconds(threads)).values())
        figures = [f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{theirs / ours:.2f}"]
        rows.append([str(threads), *figures])
    header = ["threads", "netfold (µs)", "onnxruntime (µs)", "speed ratio"]
    return f"One call of Silero VAD:\n\n{markdown(header, rows)}"


def _convolutions(layers: int) -> Callable[[], object]:
    op, value, shape = Writer(), "x", (1, _CHANNELS, _SIDE, _SIDE)
    for _ in range(layers):
        value = op("Relu", op("Conv", value, 4 * op.weights(_CHANNELS, _CHANNELS, 3, 3), pads=[1] * 4))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("x", value)]
    graph = helper.make_graph(op.nodes, "convolutions", *ends, op.initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    feeds = {"x": op.random.standard_normal(shape, np.float32)}
    return partial(nf.compile(model, threads=_PACED_THREADS).run, feeds)


def _seconds(call: Callable[[], object]) -> float:
    return time_in_turns({NETFOLD: call}, burst_seconds=0.03)[NETFOLD].score


def _share_of_a_core(call: Callable[[], object]) -> float:
    """The CPU time of all the process's threads over the time that passed, the pause after each call included."""
    began, used = time.perf_counter(), time.process_time()
    for done in range(1, _PACED_CALLS + 1):
        call()
        time.sleep(max(0, began + done / _CALLS_A_SECOND - time.perf_counter()))
    return (time.process_time() - used) / (time.perf_counter() - began)


def paced_table() -> str:
    """The model is a stack of convolutions, as deep as takes a millisecond on this machine."""
    layers = max(1, round(_TRIAL_LAYERS * 1e-3 / _seconds(_convolutions(_TRIAL_LAYERS))))
    call = _convolutions(layers)
    seconds, share = _seconds(call), _share_of_a_core(call)
    row = [f"{layers} convolutions", f"{seconds * 1e3:.2f}", f"{share:.1%}"]
    table = markdown(["model", "one call (ms)", "share of a core"], [row])
    return f"Called {_CALLS_A_SECOND} times a second, on {_PACED_THREADS} threads:\n\n{table}"


@isolated()
def main() -> None:
    # The paced calls go first, while no other engine has threads in this process.
    tables = {"convolutions": paced_table, zoo.SILERO.name: silero_table}
    chosen = command_line("calls", __doc__, tables).parse_args().models
    for name, table in tables.items():
        if name in chosen:
            print(f"\n{table()}", flush=True)


if __name__ == "__main__":
    main()
