"""`netfold run`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from netfold.cli import console
from netfold.cli.images import ImageOptions
from netfold.cli.inputs import InputOptions
from netfold.cli.options import CompileOptions, Force, Json, ModelOptions
from netfold.data.arrays import save_arrays
from netfold.data.classes import Guess, top_classes
from netfold.data.labels import read_labels
from netfold.destinations import Destination
from netfold.errors import OptionError
from netfold.ir import Array, dtypes, format_shape
from netfold.verification.samples import complete_feeds

_VALUES_SHOWN = 4


def run(
    source: ModelOptions,
    inputs: InputOptions,
    compilation: CompileOptions,
    images: ImageOptions,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Save the outputs to a .npz or .npy file, or --detect's image."
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Show the top classes, named by this text, CSV, JSON or YAML file."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many classes to show.")] = 5,
    detect: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE",
            help="Find and draw the objects in an image: ssd, yolo-generic, yolox, yolonas, dfine or rfdetr.",
        ),
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Run a model once, on files or on random inputs."""
    if detect is not None:
        from netfold.cli.detect import run_detector

        run_detector(detect, source, inputs, compilation, images, output, labels, force, as_json)
        return
    reads = [*source.files, *inputs.paths, *filter(None, [labels])]
    destination = Destination(output, reads, force=force) if output else None
    if output and output.suffix.lower() not in (".npy", ".npz"):
        raise OptionError(f"outputs are saved as .npy or .npz, not as {output.name}")
    names, contents = read_labels(labels) if labels else None, inputs.contents  # a bad file need not wait for a compile
    program = compilation.compile(source)
    if output and output.suffix.lower() == ".npy" and (count := len(program.outputs)) != 1:
        raise OptionError(f"the model has {count} outputs, and a .npy file holds one; save to a .npz file")
    feeds = inputs.read(program, images)
    if not contents and program.inputs:
        feeds = complete_feeds(program.graph, seed=inputs.seed)
        drawn = ", ".join(f"{name!r} {format_shape(array.shape)}" for name, array in feeds.items())
        console.note(f"no input files were given, so the inputs are random (seed {inputs.seed}): {drawn}")
    results = program.run(feeds)
    if destination:
        with destination.staged() as draft:
            save_arrays(draft, results)
        console.note(f"saved {console.counted(len(results), 'output')} to {output}")
    report: dict[str, Any] = {"outputs": [_summary(name, array) for name, array in results.items()]}
    if names:
        scored, samples = top_classes(results, names, top, program.graph.outputs)
        report["classes"] = {"output": scored, "samples": [list(map(asdict, guesses)) for guesses in samples]}
    if as_json:
        console.show_json(report)
    elif names:
        _show_classes(samples)
    else:
        _show_summaries(report["outputs"])


def _summary(name: str, array: Array) -> dict[str, Any]:
    """The statistics leave out NaN and the infinities, which are counted."""
    values = array.ravel().astype(np.float64) if dtypes.is_float(array.dtype) else array.ravel()
    finite = values[np.isfinite(values)]
    return {
        "name": name,
        "dtype": array.dtype.name,
        "shape": array.shape,
        "min": finite.min().item() if finite.size else None,
        "mean": finite.mean().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "not_finite": values.size - finite.size,
        "first": values[:_VALUES_SHOWN].tolist(),
    }


def _show_summaries(summaries: list[dict[str, Any]]) -> None:
    console.show_table(
        ["output", "type", ">min", ">mean", ">max", "first values"],
        [
            (
                summary["name"],
                summary["dtype"] + format_shape(summary["shape"]),
                *(_number(summary[statistic]) for statistic in ("min", "mean", "max")),
                " ".join(map(_number, summary["first"])),
            )
            for summary in summaries
        ],
    )
    for summary in summaries:
        if summary["not_finite"]:
            console.note(f"{summary['name']!r} is NaN or infinite in {console.counted(summary['not_finite'], 'place')}")


def _show_classes(samples: list[list[Guess]]) -> None:
    first = 0 if len(samples) > 1 else 1
    console.show_table(
        [">sample", ">class", ">probability", ">score", "label"][first:],
        [
            (sample, guess.index, _percent(guess.probability), _number(guess.score), guess.label)[first:]
            for sample, guesses in enumerate(samples)
            for guess in guesses
        ],
    )


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _number(number: float | None) -> str:
    return "-" if number is None else f"{number:.4g}" if isinstance(number, float) else str(number)
