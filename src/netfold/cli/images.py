"""The options that say how an image becomes a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import typer

from netfold.data.preparation import Fit, Layout, Preparation
from netfold.errors import OptionError
from netfold.importers.signature import parse_shape


@dataclass(frozen=True)
class ImageOptions:
    resize: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="An image's height and width. By default the model's, or else its own."),
    ] = None
    fit: Annotated[Fit, typer.Option(help="Keep an image's proportions and its centre, or all of it.")] = Fit.CROP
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

    @property
    def preparation(self) -> Preparation:
        sizes = () if self.resize is None else parse_shape(self.resize, "--resize")
        is_size = len(sizes) in (1, 2) and all(isinstance(size, int) and size > 0 for size in sizes)
        if self.resize is not None and not is_size:
            raise OptionError(f"--resize takes a height and a width, as in 224x224, not {self.resize!r}")
        size = (int(sizes[0]), int(sizes[-1])) if sizes else None
        return Preparation(size, self.fit, self.layout, self.white, self.mean, self.std, self.bgr)
