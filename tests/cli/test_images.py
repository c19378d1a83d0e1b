import numpy as np
import pytest
from PIL import ExifTags, Image

import netfold as nf
from netfold.cli.images import ImageOptions
from netfold.data.preparation import Fit, Layout, image_as_input
from netfold.data.scaling import IMAGENET_DEVIATION, IMAGENET_MEAN
from netfold.ir import TensorType, Value, symbol

COLOUR = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
GREY = COLOUR[..., 0]
FREE = (1, symbol("height"), symbol("width"), 3)


@pytest.fixture
def feed(tmp_path):
    def read(image, shape=FREE, dtype=np.uint8, exif=b"", **options):
        image.save(tmp_path / "image", "PNG", exif=exif)
        value = Value(TensorType(np.dtype(dtype), shape), name="x")
        return image_as_input(tmp_path / "image", value, ImageOptions(**options).preparation)[0]

    return read


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(COLOUR), COLOUR),
        (Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
        (Image.fromarray(COLOUR).quantize(), COLOUR),
        (Image.fromarray(GREY), np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        (Image.new("RGBA", (6, 5), (9, 9, 9, 0)), np.full((5, 6, 3), 255)),
    ],
    ids=["rgb", "rgba", "palette", "grey", "16-bit", "transparent"],
)
def test_every_kind_of_image_gives_its_colours(feed, image, expected):
    np.testing.assert_array_equal(feed(image), expected[None])


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG", "WEBP"])
@pytest.mark.parametrize("mode", ["RGB", "L", "I;16"])
def test_a_turned_image_stands_upright_in_every_format(tmp_path, kind, mode):
    upright, exif = np.kron([[0, 255, 255], [0, 0, 255]], np.ones((16, 16))).astype(np.uint8), Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    stored, deep = np.rot90(upright, -1), mode == "I;16" and kind in ("PNG", "TIFF")
    image = Image.fromarray(stored.astype(np.uint16) * 257 if deep else stored)
    image.convert("RGB" if mode == "RGB" else None).save(tmp_path / "PHOTO é", kind, exif=exif, lossless=True)
    value = Value(TensorType(np.dtype(np.uint8), FREE), name="x")
    array, _ = image_as_input(tmp_path / "PHOTO é", value, ImageOptions().preparation)
    np.testing.assert_array_equal(array[0], np.dstack([upright] * 3))


def test_a_vast_size_is_refused(feed):
    with pytest.raises(nf.LimitError, match=r"resizing .*image to 500000x500000"):
        feed(Image.fromarray(COLOUR), resize="500000x500000")


def test_exif_rotation_is_applied(feed):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    np.testing.assert_array_equal(feed(Image.fromarray(np.rot90(COLOUR)), exif=exif), COLOUR[None])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (COLOUR / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION),
        ({"bgr": True}, ((COLOUR / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION)[..., ::-1]),
        ({"white": 1}, COLOUR / 255),
        ({"mean": "0.5", "std": "0.5"}, COLOUR / 127.5 - 1),
        ({"mean": "104, 117, 123", "bgr": True}, COLOUR[..., ::-1] - np.array([104, 117, 123])),
    ],
)
def test_floats_are_normalised(feed, options, expected):
    array = feed(Image.fromarray(COLOUR), (1, 3, 5, 6), np.float32, **options)
    np.testing.assert_allclose(array, expected.transpose(2, 0, 1)[None], atol=1e-4)


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        ((1, 3, 8, 9), {}, (1, 3, 8, 9)),
        ((symbol("n"), 8, 9, 1), {}, (1, 8, 9, 1)),
        ((3, 8, 9), {}, (3, 8, 9)),
        ((1, 3, 10, symbol("width")), {}, (1, 3, 10, 12)),
        (FREE, {"resize": "7x2"}, (1, 7, 2, 3)),
        (tuple(map(symbol, "abcd")), {"layout": Layout.NHWC}, (1, 5, 6, 3)),
    ],
)
def test_the_shape_follows_the_model_and_the_options(feed, declared, options, shape):
    assert feed(Image.fromarray(COLOUR), declared, **options).shape == shape


def test_crop_keeps_the_centre_and_stretch_keeps_all(feed):
    framed = Image.fromarray(np.pad(np.full((4, 8), 255, np.uint8), ((0, 0), (8, 8))))
    assert feed(framed, (1, 1, 4, 4)).min() == 255
    assert feed(framed, (1, 1, 4, 4), fit=Fit.STRETCH)[0, 0, 0, 0] < 20


@pytest.mark.parametrize("options", [{"mean": "1,2"}, {"mean": "grey"}, {"std": "0"}, {"white": 0}, {"resize": "0x4"}])
def test_a_senseless_option_is_named(feed, options):
    with pytest.raises(nf.OptionError, match=f"--{next(iter(options))}"):
        feed(Image.fromarray(COLOUR), **options)
