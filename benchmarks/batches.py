"""The time for each sample in a batch, from one program with a dynamic batch size. Prints a Markdown table."""

from __future__ import annotations

import sys
from functools import partial

import numpy as np

import netfold as nf
from benchmarks import zoo
from benchmarks.harness import command_line, isolated, markdown, require_right
from netfold.verification.peers import open_onnxruntime
from netfold.verification.timing import time_in_turns

FREE_BATCH = ("ocr-det", "ocr-rec", "minilm", "magika")
_BATCH = 10


def seconds_for_each_sample(model: zoo.Model) -> tuple[float, float]:
    """Alone, and in a batch of different samples."""
    samples = [model.feeds(seed) for seed in range(_BATCH)]
    alone, batch = samples[0], {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    shapes = {name: ("batch", *array.shape[1:]) for name, array in alone.items()}
    program, oracle = nf.compile(model.path(), threads=1, shapes=shapes), open_onnxruntime(model.path(), optimise=False)
    for feeds in (alone, batch):
        require_right("netfold", model.name, program.run(feeds), oracle.run(feeds))

    def one_by_one() -> None:
        for sample in samples:
            program.run(sample)

    # Both do the same work in a turn: a shorter call would slip between the bursts of noise more often.
    timings = time_in_turns({"alone": one_by_one, "batch": partial(program.run, batch)})
    return timings["alone"].score / _BATCH, timings["batch"].score / _BATCH


@isolated()
def main() -> None:
    rows = []
    for name in command_line("batches", __doc__, FREE_BATCH).parse_args().models:
        print(f"Timing batches of {name}", file=sys.stderr)
        alone, batched = seconds_for_each_sample(zoo.SUITE[name])
        rows.append([name, f"{alone * 1e3:.1f}", f"{batched * 1e3:.1f}", f"{batched / alone:.2f}"])
    print("\nTime for each sample, on 1 thread:\n")
    print(markdown(["model", "batch 1 (ms)", f"batch {_BATCH} (ms)", "time ratio"], rows))


if __name__ == "__main__":
    main()
