"""Ops that read an image at computed positions."""

import numpy as np

from tests.cases.building import Stored, f32, i64, rand, single
from tests.cases.oracles import conv, sample_row

X, GRID = rand(0, 2, 3, 5, 8), rand(1, 2, 4, 7, 2) * 1.5
BOXES = f32([[0.5, 1, 13, 8.5], [-4, -3, 3, 4], [6, 2, 6.2, 2.4], [9, 5, 22, 14], [5, 5, 5, 5]])
PLACES = i64(1, 0, 0, 1, 1)


def _grids():
    for outside in ("zeros", "border", "reflection"):
        for corners in (0, 1):
            chosen = {"padding_mode": outside, "align_corners": corners}
            for mode in ("nearest", "linear", "cubic"):
                yield f"GridSample-{mode}-{outside}-{corners}", single("GridSample", X, GRID, mode=mode, **chosen)
            volume = rand(2, 1, 2, 4, 1, 6), rand(3, 1, 2, 5, 4, 3)
            yield f"GridSample-volume-{outside}-{corners}", single("GridSample", *volume, **chosen)
    yield "GridSample-opset16", single("GridSample", X, GRID, mode="bicubic", opset=16)
    row, at = rand(4, 1, 1, 6), rand(5, 1, 9, 1)
    expected = sample_row(row, (at.ravel() + 1) * 2.5)[0]
    yield "GridSample-row", single("GridSample", row, at, padding_mode="border", align_corners=1, expected=expected)
    far, endless = f32([[[[np.inf, 0], [-1e30, 0], [0, 3]]]]), np.full((1, 1, 2, 2), np.inf, np.float32)
    yield "GridSample-far", single("GridSample", endless, far, expected=np.zeros((1, 1, 1, 3), np.float32))
    for corners in (0, 1):
        yield f"AffineGrid-{corners}", single("AffineGrid", rand(6, 4, 2, 3), [4, 1, 5, 7], align_corners=corners)
        volume = rand(7, 2, 3, 4), [2, 1, 5, 6, 7]
        yield f"AffineGrid-volume-{corners}", single("AffineGrid", *volume, align_corners=corners)


def _regions():
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    for ratio in (0, 2):
        for mode in ("avg", "max"):
            for opset in (10, 16):
                case = single("RoiAlign", X, BOXES, PLACES, sampling_ratio=ratio, mode=mode, opset=opset, **bins)
                yield f"RoiAlign-{mode}-{ratio}-opset{opset}", case
    nothing = np.zeros((0, 3, 2, 3), np.float32)
    yield "RoiAlign-none", single("RoiAlign", X, BOXES[:0], PLACES[:0], expected=nothing, **bins)
    regions = f32(np.column_stack([PLACES, BOXES]))
    yield "MaxRoiPool", single("MaxRoiPool", X, regions, pooled_shape=[2, 3], spatial_scale=0.5)


def _deformable():
    weights = rand(1, 4, 3, 2, 3)
    shifted = np.tile(f32([1, -2]), 6).reshape(1, 12, 1, 1) + np.zeros((2, 1, 4, 6), np.float32)
    expected = conv(X[:, :, 1:, :-2], weights, (0, 2, 1, 0))
    yield "DeformConv-shift", single("DeformConv", X, Stored(weights), shifted, expected=expected)
    operands = rand(2, 2, 6, 7, 8), Stored(weights), rand(3, 2, 36, 4, 5) * 2, Stored(rand(4, 4)), rand(5, 2, 18, 4, 5)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    yield "DeformConv-groups", single("DeformConv", *operands, group=2, offset_group=3, **window)
    row, halves = rand(6, 1, 1, 6), np.full((1, 1, 6), 0.5, np.float32)
    between = (row + np.append(row[0, 0, 1:], f32(0))) / 2
    yield "DeformConv-row", single("DeformConv", row, Stored(f32([[[1]]])), halves, expected=between)


def cases():
    for family in (_grids, _regions, _deformable):
        yield from family()
