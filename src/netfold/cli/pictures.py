"""The options that say how a picture becomes a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from netfold.errors import OptionError
from netfold.importers.signature import parse_shape
from netfold.ir import Array, Graph, Value
from netfold.runtime.pictures import Fit, Layout, Preparation, picture_as_input


@dataclass(frozen=True)
class PictureOptions:
    resize: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="A picture's height and width. By default the model's, or else its own."),
    ] = None
    fit: Annotated[Fit, typer.Option(help="Keep a picture's proportions and its centre, or all of it.")] = Fit.CROP
    layout: Annotated[
        Layout | None, typer.Option(case_sensitive=False, help="By default, told from the input's shape.")
    ] = None
    white: Annotated[
        float | None,
        typer.Option(metavar="VALUE", help="A white pixel before --mean and --std: 1, or 255 if they exceed 1."),
    ] = None
    mean: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C",
            help="Subtracted from each channel. Without --white, --mean and --std, colour gets ImageNet's values.",
        ),
    ] = None
    std: Annotated[
        str | None, typer.Option("--std", "--deviation", metavar="A,B,C", help="Then divides each channel.")
    ] = None
    bgr: Annotated[bool, typer.Option("--bgr", help="Feed blue, green, red; --mean and --std follow that order.")] = (
        False
    )


def read_picture(path: Path, value: Value, options: PictureOptions, graph: Graph | None = None) -> tuple[Array, str]:
    """The array for the input `value` of `graph`, and in words how it was made."""
    return picture_as_input(path, value, preparation_of(options), graph=graph)


def preparation_of(options: PictureOptions) -> Preparation:
    size = None if options.resize is None else _height_and_width(options.resize)
    return Preparation(size, options.fit, options.layout, options.white, options.mean, options.std, options.bgr)


def _height_and_width(resize: str) -> tuple[int, int]:
    sizes = parse_shape(resize, "--resize")
    if len(sizes) not in (1, 2) or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise OptionError(f"--resize takes a height and a width, as in 224x224, not {resize!r}")
    return int(sizes[0]), int(sizes[-1])
