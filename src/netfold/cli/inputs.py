"""Reading a model's inputs from files."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import typer

from netfold.cli import console
from netfold.cli.images import ImageOptions
from netfold.data.arrays import given_names, read_arrays
from netfold.data.preparation import image_as_input
from netfold.errors import InputError, OptionError
from netfold.ir import Array, Graph
from netfold.runtime.feeds import assign_inputs, list_inputs, refuse_unknown
from netfold.runtime.program import Program


@dataclass(frozen=True)
class InputOptions:
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=]FILE",
            help="Inputs: .npy files, images, or a .npz file of named arrays. Without any, random ones.",
        ),
    ] = None
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of random inputs.")] = 0

    @property
    def paths(self) -> list[Path]:
        return [_named_path(argument)[1] for argument in self.files or ()]

    @cached_property
    def contents(self) -> list[tuple[str | None, Path, Array | None]]:
        return [item for argument in self.files or () for item in _contents(argument)]

    def read(self, model: Graph | Program, images: ImageOptions) -> dict[str, Array]:
        """The inputs that the files hold. Those without a name fill the remaining inputs in order."""
        given = [name for name, _, _ in self.contents]
        refuse_unknown((name for name in given if name is not None), model.inputs, model.defaults)
        feeds: dict[str, Array] = {}
        for name, (_, path, array) in zip(assign_inputs(given, model.inputs), self.contents):
            if name is None:
                raise OptionError(f"no input is left for {path}; the model takes {list_inputs(model.inputs)}")
            if name in feeds:
                raise OptionError(f"input {name!r} is given twice")
            if array is None:
                graph = model.graph if isinstance(model, Program) else model
                value = next(value for value in graph.parameters if value.name == name)
                array, story = image_as_input(path, value, images.preparation, graph=graph)
                console.note(story)
            feeds[name] = array
        return feeds


def _named_path(argument: str) -> tuple[str | None, Path]:
    name, equals, rest = argument.partition("=")
    return (name, Path(rest).expanduser()) if equals and not Path(argument).exists() else (None, Path(argument))


def _contents(argument: str) -> list[tuple[str | None, Path, Array | None]]:
    """What an argument holds: the input's name if it has one, the file, and the array unless it is an image."""
    name, path = _named_path(argument)
    with path.open("rb") as file:
        arrays = read_arrays(file, path)
    if arrays is None:
        return [(name, path, None)]
    if name is None:
        return [(key, path, array) for key, array in zip(given_names(arrays), arrays.values())]
    if name not in arrays and len(arrays) != 1:
        raise InputError(f"{path} has no array {name!r}; it holds {', '.join(map(repr, arrays))}")
    return [(name, path, arrays[name] if name in arrays else next(iter(arrays.values())))]
