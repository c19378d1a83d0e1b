import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import netfold as nf
from netfold.data.images import planes_of, read_image

DARK = np.array([[0, 0.2, 0.1, 0.05]])


def tiff(samples, photometric=1, bits=None, data=None, planes=1, alpha=None, compressed=False):
    """One row. `samples` has an axis for the channels last."""
    order, (_, width, channels) = samples.dtype.str[0].replace("|", "<"), samples.shape
    data = data or samples.tobytes()
    data = zlib.compress(data) if compressed else data
    tags = {256: width, 257: 1, 258: bits or 8 * samples.itemsize, 259: 8 if compressed else 1, 262: photometric}
    tags |= {273: 8, 277: channels, 278: 1, 279: len(data), 284: planes, **({338: alpha} if alpha else {})}
    tags[339] = "uif".index(samples.dtype.kind) + 1
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def png(width, bits, kind, row, transparent):
    chunks = {b"IHDR": struct.pack(">IIBBxxx", width, 1, bits, kind), b"tRNS": transparent}
    chunks |= {b"IDAT": zlib.compress(b"\0" + row), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def grey(values, dtype):
    return np.asarray(values).astype(dtype).reshape(1, -1, 1)


READABLE = {
    "float": (tiff(grey(DARK, "<f4")), DARK),
    "float, white is zero": (tiff(grey(1 - DARK, "<f4"), 0), DARK),
    "16 bits, white is zero": (tiff(grey((1 - DARK) * 65535, "<u2"), 0), DARK),
    "16 bits, big-endian": (tiff(grey(DARK * 65535, ">u2")), DARK),
    "12 bits": (tiff(grey([0, 0], "<u2"), bits=12, data=b"\xff\xf3\x33\0"), [[1, 0.2]]),
    "premultiplied grey": (tiff(np.array([[[51, 255], [0, 51]]], np.uint8), alpha=1), [[0.2, 0.8]]),
    "cmyk": (tiff(np.array([[[0, 0, 0, 204], [0, 0, 0, 0]]], np.uint8), 5), [[0.2, 1]]),
    "16 bits, one transparent": (png(2, 16, 0, b"\x33\x33\x00\x07", b"\x00\x07"), [[0.2, 1]]),
    "4 bits, one transparent": (png(2, 4, 0, b"\x35", b"\x00\x05"), [[0.2, 1]]),
    "10 bits": (b"P5 2 1 1000\n\x00\xc8\x03\xe8", [[0.2, 1]]),
}
DOUBTFUL = {
    "floats from 0 to 51,": tiff(grey(DARK * 255, "<f4")),
    "floats from -1 to": tiff(grey(DARK * 2 - 1, "<f4")),
    "floats from nan": tiff(grey([np.nan, 0], "<f4")),
    "holds 32-bit integers": tiff(grey(DARK * 255, "<u4")),
    "signed 32-bit": tiff(grey(DARK * 255, "<i4")),
    "signed 16-bit": tiff(grey(DARK * 255, "<i2")),
    "signed 8-bit": tiff(grey(DARK * 127, "i1")),
    "big-endian floats": tiff(grey(DARK, ">f4"), compressed=True),
    "separate planes": tiff(np.zeros((1, 2, 3), "<u2"), 2, planes=2),
    "float colours": tiff(np.zeros((1, 2, 3), "<f4"), 2),
    "16-bit colour as transparent": png(1, 16, 2, bytes(range(6)), bytes(range(6))),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", READABLE)
def test_brightness_follows_the_files_format(tmp_path, name, channels):
    content, expected = READABLE[name]
    planes = planes_of(read_image(tmp_path / "image", content), channels)
    np.testing.assert_allclose(planes, [expected] * channels, atol=1e-4)


def test_lab_becomes_grey(tmp_path):
    Image.new("RGB", (1, 1), "white").convert("LAB").save(tmp_path / "image.tif")
    np.testing.assert_allclose(planes_of(read_image(tmp_path / "image.tif"), 1), 1, atol=1 / 255)


@pytest.mark.parametrize("problem", DOUBTFUL)
def test_an_image_of_unknown_brightness_is_refused(tmp_path, problem):
    with pytest.raises(nf.InputError, match=rf"image\.tif .*{problem}.*save it as a PNG"):
        read_image(tmp_path / "image.tif", DOUBTFUL[problem])
