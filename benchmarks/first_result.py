"""The child process of `benchmarks.startup`. It imports NumPy and one engine, and computes one result.

Arguments: the engine, the model, the threads, the cache folder, the feeds' .npz, and the .npz for the outputs.
The moment it has the result, it prints its peak resident bytes.
"""

from __future__ import annotations

import os
import sys

import numpy as np

Feeds = dict[str, np.ndarray]


def openvino_settings(threads: int) -> dict[str, object]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
        "ENABLE_CPU_PINNING": False,  # it would pin the thread that the other engines run on
    }


# Each engine also returns what holds its weights, so that freeing them is not timed.
def _netfold(path: str, threads: int, cache: str, feeds: Feeds) -> tuple[list[np.ndarray], object]:
    os.environ["NETFOLD_CACHE_DIR"] = cache
    os.environ.pop("NETFOLD_CACHE_MB", None)
    import netfold

    program = netfold.compile(path, threads=threads)
    return list(program.run(feeds).values()), program


def _openvino(path: str, threads: int, cache: str, feeds: Feeds) -> tuple[list[np.ndarray], object]:
    import openvino

    core = openvino.Core()
    core.set_property({"CACHE_DIR": cache})
    compiled = core.compile_model(path, "CPU", openvino_settings(threads))  # given a path, a warm start reads no ONNX
    return list(compiled(feeds, share_inputs=True).to_tuple()), compiled


def _onnxruntime(path: str, threads: int, cache: str, feeds: Feeds) -> tuple[list[np.ndarray], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return session.run(None, feeds), session


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status", encoding="utf-8") as status:  # on Linux, ru_maxrss starts at the parent's
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))


def main() -> None:
    engine, path, threads, cache, feeds_file, outputs_file = sys.argv[1:]
    run = {"netfold": _netfold, "openvino": _openvino, "onnxruntime": _onnxruntime}[engine]
    outputs, _loaded = run(path, int(threads), cache, dict(np.load(feeds_file)))
    print(_peak_bytes(), flush=True)
    np.savez(outputs_file, *outputs)


if __name__ == "__main__":
    main()
