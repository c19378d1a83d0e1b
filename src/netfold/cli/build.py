"""`netfold build`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import netfold as nf
from netfold import targets
from netfold.cli import console
from netfold.cli.inputs import InputOptions
from netfold.cli.options import Json, ModelOptions
from netfold.cli.pictures import PictureOptions
from netfold.cli.verify import report_fields
from netfold.codegen import presets
from netfold.errors import CompileError, OptionError
from netfold.exporters.staging import staged
from netfold.importers.sources import checked_source
from netfold.runtime import progress
from netfold.runtime.cores import usable_cores
from netfold.runtime.executable import Options
from netfold.runtime.feeds import Feeds
from netfold.runtime.program import Interface, Variant
from netfold.verification.oracles import choose_oracle, verify_program

if TYPE_CHECKING:
    from netfold.targets.cpu.library.building import CLibrary

_EXAMPLE = "main.c"
_USUAL_CORES = 4


def build(
    source: ModelOptions,
    inputs: InputOptions,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    pictures: PictureOptions,
    cpu: Annotated[
        str, typer.Option(metavar="PRESET", help=f"The processor to build for: {', '.join(presets.NAMES)}.")
    ] = presets.NATIVE,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Starts the C names. By default, the model's file name."),
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The threads to tune for. By default this machine's, or 4 for a preset."),
    ] = None,
    fast_math: Annotated[bool, typer.Option(help="Allow algorithms that trade a little accuracy for speed.")] = True,
    check: Annotated[bool, typer.Option(help="Run the object against the source, if this machine can.")] = True,
    as_json: Json = False,
) -> None:
    """Compile a model with fixed shapes to a C library: NAME.o, NAME.h and an example main.c.

    It needs only libc, libm and pthreads. The check runs on the input files, or on random values.
    """
    from netfold.codegen.machine import preset_machine, runs_here
    from netfold.targets.cpu.library.building import build_library, name_for, require_identifier

    cpu, name = cpu.strip().lower(), name_for(source.model.stem) if name is None else name
    machine = preset_machine(cpu)
    require_identifier(name)
    if output.exists() and not output.is_dir():
        raise OptionError(f"{output} is a file; name a folder for the library")
    options = Options(threads or (usable_cores() if cpu == presets.NATIVE else _USUAL_CORES), fast_math)
    with progress.shown_if_slow():
        graph = source.load()
        feeds = inputs.read(graph, pictures)
        library = build_library(graph, name, machine, options)
    report = _checked(library, graph, source, feeds, inputs.seed) if check and runs_here(machine) else None
    files = _write(library, output)
    if as_json:
        sizes = {"object_bytes": len(library.code), "arena_bytes": library.arena_bytes}
        fields = None if report is None else report_fields(report)
        console.show_json({"name": name, "cpu": cpu, "files": list(map(str, files)), **sizes, "check": fields})
        return
    sizes_text = (
        f"{console.quantity(len(library.code), 'B')}, with an arena of {console.quantity(library.arena_bytes, 'B')}"
    )
    console.show(f"Wrote {', '.join(map(str, files))} for {machine.processor.name}: {sizes_text}.")
    unchecked = f"this machine cannot run code for {cpu}" if check else "--no-check was given"
    console.show(f"It has not been run: {unchecked}." if report is None else str(report))


def _checked(library: CLibrary, graph: nf.Graph, source: ModelOptions, feeds: Feeds, seed: int) -> nf.Report:
    from netfold.targets.cpu.library.loaded import LoadedLibrary

    if fixed := [value.name for value in graph.defaults if value.name in feeds]:
        raise OptionError(f"a library keeps the default of input {fixed[0]!r}, so it cannot be fed")
    variant, options = Variant(graph.inputs, (), LoadedLibrary(library)), Options()
    program = nf.Program(
        Interface.of(graph), variant, lambda: graph, "cpu", options, partial(targets.build, "cpu", options)
    )
    oracle = choose_oracle(graph, checked_source(source.model), edited=bool(source.shape or source.tensor))
    report = verify_program(program, oracle, feeds, seed)
    if not report.ok:
        raise CompileError(f"the library differs from its source, so it was not written\n{report}")
    return report


def _write(library: CLibrary, folder: Path) -> list[Path]:
    """An example that is there already may have been edited, and stays."""
    from netfold.targets.cpu.library import c_text

    folder.mkdir(parents=True, exist_ok=True)
    texts, example = {f"{library.name}.h": c_text.header(library), _EXAMPLE: c_text.example(library)}, folder / _EXAMPLE
    if example.exists() and example.read_bytes() != texts[_EXAMPLE].encode():
        console.note(f"{example} is kept as it is; remove it to get the example for this library")
        del texts[_EXAMPLE]
    with staged(folder / f"{library.name}.o", together=True) as draft:
        draft.write_bytes(library.code)
        for file, text in texts.items():
            draft.with_name(file).write_text(text)
    return [folder / file for file in (draft.name, *texts)]
