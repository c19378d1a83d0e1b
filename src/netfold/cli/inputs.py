"""Reading a model's inputs from files, and writing its outputs."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from netfold.cli import console
from netfold.cli.pictures import PictureOptions, read_picture
from netfold.destinations import Destination
from netfold.errors import InputError, OptionError
from netfold.ir import Array, Graph
from netfold.runtime.arrays import read_arrays, write_arrays
from netfold.runtime.feeds import list_inputs, refuse_unknown


@dataclass(frozen=True)
class InputOptions:
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=]FILE",
            help="Inputs: .npy files, pictures, or a .npz file of named arrays. Without any, random ones.",
        ),
    ] = None
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of random inputs.")] = 0

    @property
    def paths(self) -> list[Path]:
        return [_named_path(argument)[1] for argument in self.files or ()]

    def read(self, graph: Graph, pictures: PictureOptions) -> dict[str, Array]:
        """The inputs that the files hold. Those without a name fill the remaining inputs in order."""
        contents = [item for argument in self.files or () for item in _contents(argument)]
        named = [name for name, _, _ in contents if name is not None]
        refuse_unknown(named, graph.inputs, graph.defaults)
        remaining = (value.name for value in graph.inputs if value.name not in named)
        values = {value.name: value for value in graph.parameters}
        feeds: dict[str, Array] = {}
        for given, path, array in contents:
            name = next(remaining, None) if given is None else given
            if name is None:
                raise OptionError(f"no input is left for {path}; the model takes {list_inputs(graph.inputs)}")
            if name in feeds:
                raise OptionError(f"input {name!r} is given twice")
            if array is None:
                array, story = read_picture(path, values[name], pictures, graph)
                console.note(story)
            feeds[name] = array
        return feeds


def check_destination(path: Path, graph: Graph) -> None:
    """Refuses, before the work is done, a path that `save_outputs` could not use."""
    if path.suffix.lower() not in (".npy", ".npz"):
        raise OptionError(f"outputs are saved as .npy or .npz, not as {path.name}")
    if path.suffix.lower() == ".npy" and len(graph.outputs) != 1:
        raise OptionError(f"the model has {len(graph.outputs)} outputs, and a .npy file holds one; save to a .npz file")


def save_outputs(destination: Destination, outputs: Mapping[str, Array]) -> None:
    with destination.staged() as draft, draft.open("wb") as file:
        if draft.suffix.lower() == ".npy":
            np.save(file, next(iter(outputs.values())))
        else:
            with zipfile.ZipFile(file, "w") as archive:
                write_arrays(archive, outputs)


def _named_path(argument: str) -> tuple[str | None, Path]:
    name, equals, rest = argument.partition("=")
    return (name, Path(rest).expanduser()) if equals and not Path(argument).exists() else (None, Path(argument))


def _contents(argument: str) -> list[tuple[str | None, Path, Array | None]]:
    """What an argument holds: the input's name if it has one, the file, and the array unless it is a picture."""
    name, path = _named_path(argument)
    with path.open("rb") as file:
        arrays = read_arrays(file, path)
    if arrays is None:
        return [(name, path, None)]
    if name is None:  # np.savez calls arrays without a name arr_0, arr_1 and so on
        return [(None if key == f"arr_{index}" else key, path, arrays[key]) for index, key in enumerate(arrays)]
    if name not in arrays and len(arrays) != 1:
        raise InputError(f"{path} has no array {name!r}; it holds {', '.join(map(repr, arrays))}")
    return [(name, path, arrays[name] if name in arrays else next(iter(arrays.values())))]
