"""The child process of `benchmarks.applications`, and of the tests: an unmodified program on one engine.

Arguments: the engine, the application, the threads (0 for the default), and the files to read. It prints one line of
JSON as soon as it has the answers. Then, for each line that it is sent, it reads the files again and prints another.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path

Reader = Callable[[Path], dict[str, object]]


def _rapidocr(threads: int) -> Reader:
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": threads})

    def read(path: Path) -> dict[str, object]:
        result = engine(path)
        return {"texts": result.txts, "boxes": result.boxes.tolist(), "scores": list(map(float, result.scores))}

    return read


def _magika(threads: int) -> Reader:
    """magika has no setting for threads."""
    from magika import Magika

    engine = Magika()

    def read(path: Path) -> dict[str, object]:
        result = engine.identify_path(path)
        return {"label": str(result.output.label), "model_label": str(result.dl.label), "score": result.score}

    return read


def _refuse_network(event: str, arguments: object) -> None:
    """Both packages carry their models. rapidocr would fetch one that it found damaged."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"the application tried to reach the network: {arguments}")


def _count_runs(runs: list[str]) -> None:
    """Notes the target of each run of a netfold program."""
    from netfold import Program

    run = Program.run

    def counted(program: Program, feeds: dict[str, object]) -> object:
        runs.append(program.target)
        return run(program, feeds)

    Program.run = counted


def main() -> None:
    engine, application, threads, *files = sys.argv[1:]
    sys.addaudithook(_refuse_network)
    runs: list[str] = []
    if engine == "netfold":
        from netfold.compat import onnxruntime

        onnxruntime.install()
        _count_runs(runs)
    read = {"rapidocr": _rapidocr, "magika": _magika}[application](int(threads))
    while True:
        answers = [read(Path(file)) for file in files]
        loaded = [name for name in ("onnx", "onnxruntime.capi._pybind_state") if name in sys.modules]
        print(json.dumps({"answers": answers, "netfold_runs": runs, "loaded": loaded}), flush=True)
        runs.clear()
        if not sys.stdin.readline():
            return


if __name__ == "__main__":
    main()
