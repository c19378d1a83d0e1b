"""Turns an image into a model's input, and says what it assumed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from netfold import limits
from netfold.data.images import MODES, planes_of, read_image
from netfold.data.quantization import input_quantization, require_covered
from netfold.data.scaling import IMAGENET, Scaling, quantized_scaling, usual_scaling
from netfold.errors import InputError, OptionError
from netfold.ir import Array, Dim, Graph, Value, dtypes
from netfold.ops.quant_params import QuantParams

_OPTIONS = "set --white, --mean and --std"


class Layout(StrEnum):
    NCHW = "nchw"
    NHWC = "nhwc"


class Fit(StrEnum):
    CROP = "crop"
    STRETCH = "stretch"


@dataclass(frozen=True)
class Preparation:
    """The image options of the command line, of which `size` is a height and a width."""

    size: tuple[int, int] | None = None
    fit: Fit = Fit.CROP
    layout: Layout | None = None
    white: float | None = None
    mean: str | None = None
    std: str | None = None
    bgr: bool = False


def image_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def image_as_input(
    path: Path, value: Value, options: Preparation, data: bytes | None = None, graph: Graph | None = None
) -> tuple[Array, str]:
    """The array for the input `value` of `graph`, and in words how it was made. `data` is the file, if already read."""
    image = read_image(path, data)
    layout = _layout(value, options.layout)
    declared = value.shape[-3:] if layout is Layout.NHWC else (*value.shape[-2:], value.shape[-3])
    channels = declared[2] if isinstance(declared[2], int) else 3
    if channels not in MODES:
        raise InputError(
            f"input {value.name!r} is {value.type}: as {layout.name} that is no image's 1, 3 or 4 channels"
        )
    height, width = options.size or _size(declared[0], declared[1], image)
    limits.UNSTORED_BYTES.require(4 * height * width * channels, f"resizing {path} to {height}x{width}")
    pixels = np.stack([_resized(plane, height, width, options.fit) for plane in planes_of(image, channels)], -1)
    order = MODES[channels].replace("L", "grey")
    if options.bgr and channels > 1:
        pixels[..., :3], order = pixels[..., 2::-1].copy(), order.replace("RGB", "BGR")
    quantization = None if graph is None else input_quantization(graph, value)
    scaling, remark = _scaling(value, quantization, channels, options)
    array = scaling.apply(pixels).transpose((2, 0, 1) if layout is Layout.NCHW else (0, 1, 2))
    change = "kept at" if (width, height) == image.size else f"resized ({options.fit.value}) to"
    story = f"{path.name} was {change} {height}x{width} and fed as {layout.name} {order}, {scaling}{remark}"
    array = array[None] if value.rank == 4 else array
    if dtypes.is_float(value.dtype):
        return array, story
    if quantization is None:
        _require_held(value, scaling)
        return np.rint(array), story
    require_covered(quantization, *scaling.bounds, value.name, f"{_OPTIONS} to match, or leave them out")
    return quantization.quantize(array), f"{story}, and quantized to {value.dtype.name}"


def _layout(value: Value, asked: Layout | None) -> Layout:
    if not value.type.ranked or value.rank not in (3, 4):
        raise InputError(f"input {value.name!r} is {value.type}, which is no image; give it a .npy file")
    return asked or (Layout.NHWC if value.shape[-1] in MODES and value.shape[-3] not in MODES else Layout.NCHW)


def _size(height: Dim, width: Dim, image: Image.Image) -> tuple[int, int]:
    """Where the model fixes one side only, the other keeps the image's proportions."""
    if isinstance(height, int):
        return height, width if isinstance(width, int) else max(1, round(image.width * height / image.height))
    if isinstance(width, int):
        return max(1, round(image.height * width / image.width)), width
    return image.height, image.width


def _resized(plane: Array, height: int, width: int, fit: Fit) -> Array:
    image, size, method = Image.fromarray(plane), (width, height), Image.Resampling.BILINEAR
    return np.asarray(ImageOps.fit(image, size, method) if fit is Fit.CROP else image.resize(size, method))


def _scaling(
    value: Value, quantization: QuantParams | None, channels: int, options: Preparation
) -> tuple[Scaling, str]:
    """With a remark on where it comes from, if it is assumed."""
    floating = dtypes.is_float(value.dtype)
    if (options.white, options.mean, options.std) != (None, None, None):
        return _asked_scaling(options, channels, real=floating or quantization is not None), ""
    assumed, source = None, "from the range that the input is quantized for"
    if quantization:
        assumed = (usual_scaling if floating else quantized_scaling)(quantization, channels, value.name, options.bgr)
    if assumed is None and floating and channels == 3:
        assumed, source = IMAGENET.for_bgr() if options.bgr else IMAGENET, "ImageNet's values"
    if assumed is None:
        return Scaling(1 if floating else 255), ""
    remark = f" ({source}, assumed: {_OPTIONS} if the model was trained otherwise)"
    return assumed, remark


def _asked_scaling(options: Preparation, channels: int, real: bool) -> Scaling:
    """`real` is False for an input of plain integers."""
    mean = _numbers(options.mean, "--mean", channels) or (0.0,)
    deviation = _numbers(options.std, "--std", channels) or (1.0,)
    if 0 in deviation:
        raise OptionError("--std cannot be 0")
    if options.white is not None and not (options.white and math.isfinite(options.white)):
        raise OptionError(f"--white cannot be {options.white:g}")
    return Scaling(options.white or (1 if real and max(*mean, *deviation) <= 1 else 255), mean, deviation)


def _require_held(value: Value, scaling: Scaling) -> None:
    """A dark image would fit where a bright one does not, and hide that the scaling is wrong."""
    low, high = np.rint(scaling.bounds)
    if low < dtypes.lowest(value.dtype) or high > dtypes.highest(value.dtype):
        raise InputError(
            f"input {value.name!r} is {value.dtype.name} with no scale, and cannot hold {low:g} to {high:g};"
            f" {_OPTIONS} as the model was trained: --mean 128 gives -128 to 127"
        )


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
