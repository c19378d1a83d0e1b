"""The MediaPipe models beside LiteRT with XNNPACK, in float32."""

from __future__ import annotations

from functools import partial

import netfold as nf
from benchmarks.harness import command_line, isolated, markdown, require_right
from benchmarks.tflite_zoo import MEDIAPIPE
from netfold.verification.litert import open_litert
from netfold.verification.timing import time_in_turns


@isolated()
def main() -> None:
    parser = command_line("litert", __doc__, MEDIAPIPE)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    rows = []
    for name in arguments.models:
        path, feeds = MEDIAPIPE[name].path(), MEDIAPIPE[name].feeds()
        graph = nf.load(path)
        for threads in arguments.threads:
            runs = {"netfold": nf.compile(graph, threads=threads).run, "LiteRT": open_litert(path, graph, threads).run}
            require_right("netfold", name, runs["netfold"](feeds), runs["LiteRT"](feeds))
            timings = time_in_turns({engine: partial(run, feeds) for engine, run in runs.items()}, 16)
            ours, theirs = (timing.score * 1e3 for timing in timings.values())
            rows.append([name, str(threads), f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}"])
    print(markdown(["model", "threads", "netfold (ms)", "LiteRT (ms)", "speed ratio"], rows))


if __name__ == "__main__":
    main()
