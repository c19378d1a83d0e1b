"""Boxes and their captions on a picture."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from netfold.detection.boxes import Detection
from netfold.errors import OptionError
from netfold.exporters.staging import staged
from netfold.ir import TensorType, Value, dtypes, symbol
from netfold.runtime.pictures import Layout, Preparation, picture_as_input

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp")
_HUE_STEP = 0.618  # the golden ratio keeps the colours of nearby classes apart


def check_drawing(destination: Path, picture: Path) -> None:
    if destination.suffix.lower() not in _SUFFIXES:
        raise OptionError(f"with --detect, -o names a picture ({', '.join(_SUFFIXES)}), not {destination.name}")
    if not destination.parent.is_dir():
        raise OptionError(f"the folder {destination.parent} does not exist")
    if destination.exists() and destination.samefile(picture):
        raise OptionError(f"-o would overwrite the input {picture}; choose another name")


def draw_boxes(picture: Path, boxes: Sequence[tuple[Detection, str]], destination: Path) -> None:
    """On the picture at its own size, turned and coloured as the model saw it. The first box lies on top."""
    canvas = _canvas(picture)
    pen, thickness = ImageDraw.Draw(canvas), max(1, round(max(canvas.size) / 250))
    font = ImageFont.load_default(max(11, 7 * thickness))
    for found, label in reversed(boxes):
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(found.category * _HUE_STEP % 1, 0.7, 1))
        left, right = (round(edge * (canvas.width - 1)) for edge in (found.left, found.right))
        top, bottom = (round(edge * (canvas.height - 1)) for edge in (found.top, found.bottom))
        pen.rectangle((left, top, right, bottom), outline=colour, width=thickness)
        caption = f" {label} {found.score:.0%} "
        _, _, width, height = pen.textbbox((0, 0), caption, font)
        height += thickness
        x, y = max(0, min(left, canvas.width - width)), max(0, top - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x, y), caption, "black", font)
    with staged(destination) as draft:
        canvas.save(draft)


def _canvas(picture: Path) -> Image.Image:
    any_size = Value(TensorType(dtypes.UINT8, (symbol("height"), symbol("width"), 3)))
    pixels, _ = picture_as_input(picture, any_size, Preparation(layout=Layout.NHWC))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
