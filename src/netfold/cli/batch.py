"""`netfold batch`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from netfold.cli import console
from netfold.cli.images import ImageOptions
from netfold.cli.options import CompileOptions, Json, ModelOptions
from netfold.errors import OptionError
from netfold.names import printable
from netfold.system import progress

if TYPE_CHECKING:
    from netfold.batch.job import Outcome
    from netfold.batch.runner import Observer, Summary

_ADDRESS = re.compile(r"local|auto|ray://.*|[^/-][^/]*:\d+")


class BatchCommand(TyperCommand):
    """Lets `--ray` stand without an address, since typer has no options whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare = [word == "--ray" and not _ADDRESS.fullmatch(after) for word, after in zip(args, [*args[1:], ""])]
        return super().parse_args(ctx, ["--ray=" if is_bare else word for word, is_bare in zip(args, bare)])


def batch(
    source: ModelOptions,
    inputs: Annotated[Path, typer.Argument(metavar="INPUTS", help="A folder of images, .npy files or .npz files.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The folder for the results.")],
    compilation: CompileOptions,
    images: ImageOptions,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", "--force", help="Replace the results of another model, options or folder.")
    ] = False,
    ray: Annotated[
        str | None,
        typer.Option(metavar="[ADDRESS]", help="Run on Ray Data: at HOST:PORT, or on an instance on this machine."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Ray's workers, each with --threads CPUs or 1. By default, all that fit."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a model on each file of a folder. Run it again to resume."""
    from netfold.batch.job import Job
    from netfold.batch.ray_data import RayEngine
    from netfold.batch.runner import Engine, run_batch, run_here

    if workers and ray is None:
        raise OptionError("--workers is for --ray; without it, one process uses all of --threads")
    engine: Engine = run_here if ray is None else RayEngine(ray, workers)
    job = Job(source.graph, compilation.target, compilation.options, images.preparation)
    with _reporting() as observe:
        summary = run_batch(job, inputs.expanduser(), output.expanduser(), engine, overwrite=overwrite, observe=observe)
    if as_json:
        failures = [{"input": name, "error": problem} for name, problem in sorted(summary.failures.items())]
        console.show_json(asdict(summary) | {"failures": failures, "output": str(output)})
    else:
        _show(summary, output)
    if summary.failures:
        raise typer.Exit(1)


@contextmanager
def _reporting() -> Iterator[Observer]:
    """Tells each failure as it comes, and how the first image was prepared. A terminal also gets a bar."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = "Running", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    terminal = Console(stderr=True, soft_wrap=True, highlight=False, markup=False)
    bar = Progress(*columns, console=terminal, transient=True, redirect_stdout=False, disable=not sys.stderr.isatty())
    task, told = bar.add_task("", total=None), False

    def observe(summary: Summary, outcome: Outcome) -> None:
        nonlocal told
        if outcome.story and not told:
            console.note(outcome.story)
            told = True
        if outcome.problem:
            console.error(f"{printable(outcome.name)}: {outcome.problem}")
        bar.update(task, total=summary.inputs, completed=summary.finished)

    with progress.hidden(), bar:
        yield observe


def _show(summary: Summary, output: Path) -> None:
    if summary.ignored:
        paths = console.counted(len(summary.ignored), "path")
        console.note(f"{paths} did not count as input, such as {printable(summary.ignored[0])}; --json lists them all")
    replaced = f" ({summary.replaced:,} in place of outdated results)" if summary.replaced else ""
    counts = f"{summary.computed:,} computed{replaced}, {summary.kept:,} already done, {len(summary.failures):,} failed"
    console.show(f"{console.counted(summary.inputs, 'input')}: {counts}. The results are in {output}")
