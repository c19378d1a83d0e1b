"""`netfold verify`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer

from netfold.cli import console
from netfold.cli.inputs import InputOptions
from netfold.cli.options import CompileOptions, Json, ModelOptions
from netfold.cli.pictures import PictureOptions
from netfold.importers.sources import checked_source
from netfold.verification.comparison import TOLERANCE
from netfold.verification.oracles import choose_oracle, verify_program
from netfold.verification.report import Report


def verify(
    source: ModelOptions,
    inputs: InputOptions,
    compilation: CompileOptions,
    pictures: PictureOptions,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SHARE",
            help="The error allowed, over each output's largest value.",
            show_default=f"{TOLERANCE:g}, or what a quantised model's rounding explains",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a compiled model against the source's own runtime.

    Where that is not installed, the unoptimised graph on ref takes its place. Exits with 1 if they differ.
    """
    graph = source.load()
    feeds = inputs.read(graph, pictures)
    oracle = choose_oracle(graph, checked_source(source.model), edited=bool(source.shape or source.tensor))
    report = verify_program(compilation.compile(graph), oracle, feeds, inputs.seed, tolerance)
    if as_json:
        console.show_json(report_fields(report))
    else:
        console.show(str(report))
    raise typer.Exit(0 if report.ok else 1)


def report_fields(report: Report) -> dict[str, Any]:
    return {"ok": report.ok, **asdict(report), "outputs": [{**asdict(each), "ok": each.ok} for each in report.outputs]}
