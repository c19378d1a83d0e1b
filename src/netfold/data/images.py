"""Image files as planes from black, 0, to white, 1. An image's own values never decide its scale."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL import TiffImagePlugin as tiff

from netfold.errors import InputError
from netfold.ir import Array

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FULL_RANGE_FORMATS = ("PNG", "PPM", "JPEG2000")  # their deep integers reach Pillow with 65535 for white
_PACKED_GREY = {"L;2": 3, "L;4": 15}  # a PNG's raw modes, with their white
_SIGNED, _WHITE_IS_ZERO, _SEPARATE_PLANES = 2, 0, 2  # values of TIFF's tags
_FLOAT_SLACK = 1e-3
_MEND = "save it as a PNG of 8 or 16 bits, or give the model's input as a .npy file"


def read_image(path: Path, data: bytes | None = None) -> Image.Image:
    """Upright. Grey of more than 8 bits comes as floats from 0 to 1, with NaN where it is transparent.

    Pillow gets no path: it would map an uncompressed grey TIFF, and scramble one that is stored on its side.
    """
    try:
        with path.open("rb") if data is None else io.BytesIO(data) as file, Image.open(file) as image:
            if problem := _misreading(image):
                raise InputError(f"the image {path} {problem}; {_MEND}")
            return _deep_grey(image, path) if image.mode[0] in "IF" else _ordinary(image)
    except UnidentifiedImageError:
        if path.suffix.lower() in (".tif", ".tiff"):
            raise InputError(f"{path} is no TIFF that Pillow reads, such as one of float colours; {_MEND}") from None
        raise InputError(f"{path} is not a .npy file, a .npz file or an image in a known format") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"the image {path} cannot be read: {error}") from None


def planes_of(image: Image.Image, channels: int) -> list[Array]:
    """Of an image from `read_image`. Transparent parts show white, unless there is a fourth plane for alpha."""
    if image.mode == "F":  # which Pillow's own conversions would clip to 8 bits
        samples = np.asarray(image)
        grey = np.nan_to_num(samples, nan=1)
        return [grey, grey, grey, np.isfinite(samples).astype(np.float32)][:channels]
    if image.has_transparency_data and channels < 4:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return [np.asarray(band, np.float32) / 255 for band in image.convert(MODES[channels]).split()]


def _misreading(image: Image.Image) -> str | None:
    """Why the values that Pillow gives would not be the image's brightness."""
    if not isinstance(image, tiff.TiffImageFile):
        if image.mode[0] == "I" and image.format not in _FULL_RANGE_FORMATS:
            return f"holds integers in the format {image.format}, which does not say what value is white"
        if image.format == "PNG" and _raw_mode(image) == "RGB;16B" and "transparency" in image.info:
            return "marks a 16-bit colour as transparent, which Pillow cannot find"
        return None
    tags, bits, is_compressed = image.tag_v2, _bits(image), image.info["compression"] != "raw"
    if _SIGNED in tags.get(tiff.SAMPLEFORMAT, ()):
        return f"holds signed {bits}-bit integers, and does not say what values are black and white"
    if image.mode == "I":
        return f"holds {bits}-bit integers, and does not say what value is white"
    if image.mode == "F" and tags.prefix == tiff.MM and is_compressed:
        return "holds compressed big-endian floats, which Pillow misreads"
    has_planes = tags.get(tiff.PLANAR_CONFIGURATION) == _SEPARATE_PLANES and len(image.getbands()) > 1
    if has_planes and (len(image.getbands()) == 2 or (bits > 8 and not is_compressed)):
        return f"keeps its {bits}-bit channels in separate planes, which Pillow misreads"
    return None


def _ordinary(image: Image.Image) -> Image.Image:
    white = _PACKED_GREY.get(_raw_mode(image)) if image.format == "PNG" else None
    if white and image.info.get("transparency", 255) <= white:  # Pillow widens the pixels, but not this value
        image.info["transparency"] *= 255 // white
    image = ImageOps.exif_transpose(image)
    # These two convert to few other modes.
    return image.convert("LA") if image.mode == "La" else image.convert("RGB") if image.mode == "LAB" else image


def _deep_grey(image: Image.Image, path: Path) -> Image.Image:
    samples = np.asarray(ImageOps.exif_transpose(image), np.float32)
    grey = samples if image.mode == "F" else samples / np.float32(2 ** _bits(image) - 1)
    if not (grey.min() >= -_FLOAT_SLACK and grey.max() <= 1 + _FLOAT_SLACK):
        raise InputError(
            f"the image {path} holds floats from {grey.min():g} to {grey.max():g}, and does not say what value is"
            f" white; scale it so that black is 0 and white is 1, or {_MEND}"
        )
    if isinstance(image, tiff.TiffImageFile) and image.tag_v2.get(tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
        grey = 1 - grey
    is_transparent = samples == image.info.get("transparency", np.nan)
    return Image.fromarray(np.where(is_transparent, np.float32(np.nan), grey.clip(0, 1)))


def _bits(image: Image.Image) -> int:
    return int(image.tag_v2.get(tiff.BITSPERSAMPLE, (1,))[0]) if isinstance(image, tiff.TiffImageFile) else 16


def _raw_mode(image: Image.Image) -> str:
    """How the samples of a PNG that is not yet loaded are stored."""
    return next((str(tile[3]) for tile in getattr(image, "tile", ())), "")
