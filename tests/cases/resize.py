"""Cases for Resize and Upsample."""

import numpy as np

from tests.cases.building import Stored, build, f32, i64, integers, op, rand, single

X = rand(1, 1, 2, 5, 7)
SPATIAL = (2, 3)
TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def cases():
    for family in (_transforms, _filters, _sizes, _old_opsets):
        yield from family()


def scaled(height, width, x=X, roi=None, **attributes):
    return single("Resize", x, roi, Stored(f32([1, 1, height, width])), **{"stretch": SPATIAL, **attributes})


def sized(height, width, roi=None, **attributes):
    return single("Resize", X, roi, None, [1, 2, height, width], **attributes)


def _transforms():
    for transform in TRANSFORMS:
        chosen = {"coordinate_transformation_mode": transform}
        for rounding in ROUNDINGS:
            yield f"{transform}-{rounding}-whole", scaled(2, 4, nearest_mode=rounding, stretch=(), **chosen)
            yield f"{transform}-{rounding}-down", scaled(0.5, 0.75, nearest_mode=rounding, stretch=(), **chosen)
        for mode in ("linear", "cubic"):
            yield f"{transform}-{mode}-scales", scaled(2.5, 0.6, mode=mode, **chosen)
            yield f"{transform}-{mode}-sizes", sized(3, 16, mode=mode, stretch=SPATIAL, **chosen)
            yield f"{transform}-{mode}-one", sized(1, 9, mode=mode, **chosen)
    yield "nearest-default", scaled(3, 2)
    yield "nearest-asymmetric", scaled(2, 1.5, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for_nn = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor", "opset": 11}
    yield "tf_half_pixel_for_nn", scaled(0.5, 1.25, roi=Stored(f32([])), **for_nn)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 10.0}
    for mode in ("nearest", "linear", "cubic"):
        inside, beyond = f32([0, 0, 0.1, 0.25, 1, 1, 0.7, 0.8]), f32([0, 0, -0.3, 0.9, 1, 1, 1.2, 0.2])
        yield f"crop-{mode}", sized(4, 9, Stored(inside), mode=mode, **crop)
        yield f"crop-{mode}-beyond", sized(7, 3, Stored(beyond), mode=mode, **crop)
    yield "crop-one", sized(1, 3, Stored(inside), mode="linear", **crop)


def _filters():
    yield "cubic-coefficient", scaled(1.5, 2, mode="cubic", cubic_coeff_a=-0.5)
    yield "cubic-exclude-outside", scaled(2, 0.8, mode="cubic", exclude_outside=1)
    for mode in ("linear", "cubic"):
        yield f"antialias-{mode}", scaled(0.6, 0.3, mode=mode, antialias=1)
        yield f"antialias-{mode}-sizes", sized(2, 9, mode=mode, antialias=1, stretch=SPATIAL)
        yield f"antialias-{mode}-exclude-outside", scaled(0.5, 0.75, mode=mode, antialias=1, exclude_outside=1)
    pixels = integers(2, 0, 256, 1, 1, 3, 4, dtype=np.uint8)
    yield "nearest-uint8", scaled(2, 2, x=pixels, stretch=())
    row, blended = (np.array(cells, np.uint8).reshape(1, 1, 1, -1) for cells in ([0, 255], [0, 64, 191, 255]))
    yield "linear-uint8", scaled(1, 2, x=row, mode="linear", stretch=(), expected=blended)
    yield "linear-3d", single("Resize", rand(3, 1, 2, 3, 4, 5), None, Stored(f32([1, 1, 2, 0.5, 1.4])), mode="linear")
    yield "linear-channels-last", single("Resize", X, None, Stored(f32([1, 2, 3, 1])), mode="linear")


def _sizes():
    yield "axes", single("Resize", X, None, None, [9, 4], axes=[3, -2], mode="linear", stretch=SPATIAL)
    yield "unchanged", scaled(1, 1, mode="linear")
    yield "rounded-product", scaled(0.7, 0.6, x=rand(4, 1, 1, 10, 5), mode="linear")
    floored = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    yield "product-just-short", scaled(1, 0.53, x=rand(4, 1, 1, 2, 100), **floored)
    for policy in ("not_larger", "not_smaller"):
        keeping = {"axes": [2, 3], "keep_aspect_ratio_policy": policy, "mode": "linear"}
        yield policy, single("Resize", X, None, None, [8, 9], stretch=SPATIAL, **keeping)
    nodes = [op("Shape", "x", "own"), op("Mul", "own zoom", "sizes"), op("Resize", "x _ _ sizes", "y")]
    yield "sizes-from-shape", build(nodes, {"x": X}, {"zoom": i64(1, 1, 2, 4)}, "y", stretch=SPATIAL)


def _old_opsets():
    for mode in ("nearest", "linear"):
        yield f"opset10-{mode}", single("Resize", X, Stored(f32([1, 1, 0.6, 2.5])), mode=mode, opset=10)
        yield f"Upsample-opset9-{mode}", single("Upsample", X, Stored(f32([1, 1, 2, 1.5])), mode=mode, opset=9)
        yield f"Upsample-opset7-{mode}", single("Upsample", X, scales=[1.0, 1.0, 3.0, 2.0], mode=mode, opset=7)
    expected = X.repeat(2, 2).repeat(3, 3)
    yield "Upsample-opset1", single("Upsample", X, height_scale=2.0, width_scale=3.0, opset=1, expected=expected)
