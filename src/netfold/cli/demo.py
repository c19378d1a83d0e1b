"""`netfold demo`."""

from __future__ import annotations

import time
from dataclasses import asdict
from functools import partial
from importlib import resources
from typing import Any

import numpy as np
import typer

import netfold as nf
from netfold.cli import console
from netfold.cli.bench import latency
from netfold.cli.inspect import count_parameters
from netfold.cli.options import CompileOptions, Json
from netfold.cli.verify import report_fields
from netfold.data.classes import probabilities
from netfold.exporters.preparation import count_ops
from netfold.ir import Array
from netfold.verification.timing import time_in_turns

ASSETS = resources.files("netfold.cli") / "assets"
_SHADES = " .:+#@"
_NEXT = """Next, on a model of your own:
  netfold inspect model.onnx
  netfold run model.onnx image.png --labels labels.txt
  netfold verify model.onnx
  netfold bench model.onnx --profile"""


def demo(compilation: CompileOptions, as_json: Json = False) -> None:
    """Compile, run, verify and time a small built-in model."""
    say = (lambda text: None) if as_json else console.show
    model = (ASSETS / "digits.onnx").read_bytes()
    with (ASSETS / "digits.npz").open("rb") as file, np.load(file) as samples:
        pixels, digits = samples["pixels"], samples["digits"].tolist()

    graph = nf.load(model)
    parameters, _ = count_parameters(graph)
    say(
        f"1. Imported a digit classifier from ONNX: {sum(count_ops(graph).values())} ops and {parameters:,} parameters."
    )
    say("   It was trained on the UCI handwritten digits of E. Alpaydin and C. Kaynak (CC BY 4.0).")

    start = time.perf_counter()
    program = nf.compile(model, **asdict(compilation))
    shares = [probabilities(scores) for scores in program(pixels)]
    ready = time.perf_counter() - start
    single = {"pixels": pixels[:1]}
    steps = program.describe(single).steps
    say(f"2. Compiled it for {program.target} in {console.duration(ready)}: {console.counted(len(steps), 'step')}.")

    guesses = [int(share.argmax()) for share in shares]
    right = sum(guess == digit for guess, digit in zip(guesses, digits))
    say(f"3. Classified {len(digits)} digits that it never saw in training, {right} of them correctly:\n")
    say(_gallery(pixels[:, 0], [f"{guess} {share.max():.0%}" for guess, share in zip(guesses, shares)]) + "\n")

    report = nf.verify(model, feeds={"pixels": pixels}, **asdict(compilation))
    say("4. " + str(report).replace("\n", "\n "))

    timing = time_in_turns({"netfold": partial(program.run, single)}, burst_seconds=0.02)["netfold"]
    say(f"5. One digit takes {console.duration(timing.percentile(50))}, the median of {len(timing.samples):,} runs.\n")
    say(_NEXT)
    if as_json:
        fields: dict[str, Any] = {"parameters": parameters, "digits": digits, "guesses": guesses}
        fields["latency"] = latency("netfold", timing, sum(step.flops for step in steps))
        console.show_json({**fields, "verification": report_fields(report)})
    raise typer.Exit(0 if report.ok else 1)


def _gallery(images: Array, captions: list[str]) -> str:
    """Images with values from 0 to 1 side by side, each over its caption."""
    shades = np.rint(images * (len(_SHADES) - 1)).astype(int)
    rows = [["".join(_SHADES[shade] for shade in line) for line in lines] for lines in shades.transpose(1, 0, 2)]
    rows.append([caption.center(images.shape[2]) for caption in captions])
    return "\n".join(("   " + " ".join(row)).rstrip() for row in rows)
