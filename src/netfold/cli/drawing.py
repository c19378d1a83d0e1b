"""Boxes and their captions on an image."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from netfold.data.preparation import Layout, Preparation, image_as_input
from netfold.destinations import Destination, seal
from netfold.detection.boxes import Detection
from netfold.errors import OptionError
from netfold.ir import TensorType, Value, dtypes, symbol

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp")
_SEAL_KEY = "Software"
_HUE_STEP = 0.618  # the golden ratio keeps the colours of nearby classes apart


def drawing_destination(output: Path | None, image: Path, reads: Sequence[Path], force: bool) -> Destination:
    path = output or Path(f"{image.stem}.boxes.png")
    if path.suffix.lower() not in _SUFFIXES:
        raise OptionError(f"with --detect, -o names an image ({', '.join(_SUFFIXES)}), not {path.name}")
    return Destination(path, [image, *reads], {} if output else {path: _is_own_drawing}, force)


def _is_own_drawing(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as image:
        return bool(image.info.get(_SEAL_KEY) == seal(image.tobytes()))
    return False


def draw_boxes(image: Path, boxes: Sequence[tuple[Detection, str]], destination: Destination) -> None:
    """On the image at its own size, turned and coloured as the model saw it. The first box lies on top."""
    canvas = _canvas(image)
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
    texts = PngImagePlugin.PngInfo()
    texts.add_text(_SEAL_KEY, seal(canvas.tobytes()))
    with destination.staged() as draft:
        canvas.save(draft, pnginfo=texts)


def _canvas(image: Path) -> Image.Image:
    any_size = Value(TensorType(dtypes.UINT8, (symbol("height"), symbol("width"), 3)))
    pixels, _ = image_as_input(image, any_size, Preparation(layout=Layout.NHWC))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
