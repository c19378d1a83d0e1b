"""Turns a picture into a model's input, and says what it assumed."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from netfold import limits
from netfold.errors import InputError, OptionError
from netfold.ir import Array, Dim, Value, dtypes

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Layout(StrEnum):
    NCHW = "nchw"
    NHWC = "nhwc"


class Fit(StrEnum):
    CROP = "crop"
    STRETCH = "stretch"


@dataclass(frozen=True)
class Preparation:
    """The picture options of the command line, of which `size` is a height and a width."""

    size: tuple[int, int] | None = None
    fit: Fit = Fit.CROP
    layout: Layout | None = None
    white: float | None = None
    mean: str | None = None
    std: str | None = None
    bgr: bool = False


def picture_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def picture_as_input(path: Path, value: Value, options: Preparation, data: bytes | None = None) -> tuple[Array, str]:
    """The array for the input `value`, and in words how it was made. `data` is the file's content, if already read."""
    picture = _open(path, data)
    layout = _layout(value, options.layout)
    declared = value.shape[-3:] if layout is Layout.NHWC else (*value.shape[-2:], value.shape[-3])
    channels = declared[2] if isinstance(declared[2], int) else 3
    if channels not in _MODES:
        raise InputError(
            f"input {value.name!r} is {value.type}: as {layout.name} that is no picture's 1, 3 or 4 channels"
        )
    height, width = options.size or _size(declared[0], declared[1], picture)
    limits.UNSTORED_BYTES.require(4 * height * width * channels, f"resizing {path} to {height}x{width}")
    pixels = np.stack([_resized(plane, height, width, options.fit) for plane in _planes(picture, channels)], -1)
    order = _MODES[channels].replace("L", "grey")
    if options.bgr and channels > 1:
        pixels[..., :3], order = pixels[..., 2::-1].copy(), order.replace("RGB", "BGR")
    pixels, scaling = _normalised(pixels, value, options)
    array = pixels.transpose(2, 0, 1) if layout is Layout.NCHW else pixels
    change = "kept at" if (width, height) == picture.size else f"resized ({options.fit.value}) to"
    story = f"{path.name} was {change} {height}x{width} and fed as {layout.name} {order}, {scaling}"
    return array[None] if value.rank == 4 else array, story


def _open(path: Path, data: bytes | None = None) -> Image.Image:
    """Given a path, Pillow maps an uncompressed grey TIFF, and scrambles one that is stored on its side."""
    try:
        with path.open("rb") if data is None else io.BytesIO(data) as file, Image.open(file) as picture:
            return ImageOps.exif_transpose(picture)
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a .npy file, a .npz file or a picture in a known format") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"the picture {path} cannot be read: {error}") from None


def _layout(value: Value, asked: Layout | None) -> Layout:
    if not value.type.ranked or value.rank not in (3, 4):
        raise InputError(f"input {value.name!r} is {value.type}, which is no picture; give it a .npy file")
    return asked or (Layout.NHWC if value.shape[-1] in _MODES and value.shape[-3] not in _MODES else Layout.NCHW)


def _size(height: Dim, width: Dim, picture: Image.Image) -> tuple[int, int]:
    """Where the model fixes one side only, the other keeps the picture's proportions."""
    if isinstance(height, int):
        return height, width if isinstance(width, int) else max(1, round(picture.width * height / picture.height))
    if isinstance(width, int):
        return max(1, round(picture.height * width / picture.width)), width
    return picture.height, picture.width


def _planes(picture: Image.Image, channels: int) -> list[Array]:
    """Each channel from 0 to 1. Transparent parts show white, unless the model takes an alpha channel."""
    if picture.mode[0] in "IF":  # deep grey, which Pillow's own conversions clip to 8 bits
        grey = np.asarray(picture, np.float32)
        grey = grey / np.float32(65535 if picture.mode[0] == "I" else 255 if grey.max() > 1 else 1)
        return [grey, grey, grey, np.ones_like(grey)][:channels]
    if picture.has_transparency_data and channels < 4:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return [np.asarray(band, np.float32) / 255 for band in picture.convert(_MODES[channels]).split()]


def _resized(plane: Array, height: int, width: int, fit: Fit) -> Array:
    picture, size, method = Image.fromarray(plane), (width, height), Image.Resampling.BILINEAR
    return np.asarray(ImageOps.fit(picture, size, method) if fit is Fit.CROP else picture.resize(size, method))


def _normalised(pixels: Array, value: Value, options: Preparation) -> tuple[Array, str]:
    channels, floating = pixels.shape[-1], dtypes.is_float(value.dtype)
    mean = _numbers(options.mean, "--mean", channels) or (0.0,)
    deviation = _numbers(options.std, "--std", channels) or (1.0,)
    if 0 in deviation:
        raise OptionError("--std cannot be 0")
    assumed = floating and channels == 3 and (options.white, options.mean, options.std) == (None, None, None)
    if assumed:
        step = -1 if options.bgr else 1
        mean, deviation = IMAGENET_MEAN[::step], IMAGENET_DEVIATION[::step]
    white = options.white or (1 if floating and max(*mean, *deviation) <= 1 else 255)
    result = (pixels * np.float32(white) - np.array(mean, np.float32)) / np.array(deviation, np.float32)
    story = f"from 0 to {white:g}"
    if any(mean) or set(deviation) != {1}:
        story += f", less the mean {_listed(mean)}, over the deviation {_listed(deviation)}"
    if assumed:
        story += " (ImageNet's values, assumed: set --white, --mean and --std if the model was trained otherwise)"
    return result if floating else np.rint(result), story


def _numbers(text: str | None, option: str, channels: int) -> tuple[float, ...]:
    if text is None:
        return ()
    try:
        numbers = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, channels) or not all(map(math.isfinite, numbers)):
        raise OptionError(f"{option} takes one number, or one for each of {channels} channels, not {text!r}")
    return numbers


def _listed(numbers: tuple[float, ...]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
