"""`netfold verify`."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import netfold as nf
from netfold.cli import console
from netfold.cli.images import ImageOptions
from netfold.cli.inputs import InputOptions
from netfold.cli.options import CompileOptions, Json, ModelOptions, Tolerance
from netfold.errors import OptionError
from netfold.verification.report import ExportReport, Report


def verify(
    source: ModelOptions,
    inputs: InputOptions,
    compilation: CompileOptions,
    images: ImageOptions,
    tolerance: Tolerance = None,
    bisect: Annotated[
        bool, typer.Option("--bisect", help="On a mismatch, find the first wrong layer and save a model that shows it.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="A new folder for that model.", show_default="MODEL-bisect"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a compiled model against the source's own runtime.

    Where that is not installed, the unoptimised graph on ref takes its place. The usual tolerance is 1e-4, or what
    a quantized model's rounding explains. Exits with 1 unless it passes.
    """
    if output and not bisect:
        raise OptionError("--output is the folder for what --bisect finds; add --bisect")
    feeds = inputs.read(source.graph, images) if inputs.files else None
    report = nf.verify(
        source.path, feeds=feeds, seed=inputs.seed, tolerance=tolerance, **asdict(compilation), **source.keywords
    )
    fields = report_fields(report) | ({"bisection": None} if bisect else {})
    if not as_json:
        console.show(str(report))
    if bisect and report.failing_feeds is not None:
        from netfold.cli.bisection import bisect_mismatch

        found = bisect_mismatch(source, compilation.compile(source), report.failing_feeds, tolerance, output)
        fields["bisection"] = found.fields()
        if not as_json:
            console.show(f"\n{found}")
    if as_json:
        console.show_json(fields)
    raise typer.Exit(0 if report.ok else 1)


def report_fields(report: Report) -> dict[str, Any]:
    fields = asdict(replace(report, failing_feeds=None))
    del fields["failing_feeds"]
    return verdict_fields(report) | fields | {"outputs": [{**asdict(each), "ok": each.ok} for each in report.outputs]}


def verdict_fields(report: Report | ExportReport) -> dict[str, Any]:
    return {"ok": report.ok, "verdict": report.verdict, "reason": report.reason}
