"""Resize, where ONNX's op says the same and runtimes agree on it. Otherwise it is expanded into gathers."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Dim, Value, dtypes
from netfold.ops import Resize
from netfold.ops.resize import Ratio, intended_fraction, size_ratio

_FIRST_ANTIALIAS = 18
_FIRST_TRANSFORMS = {
    "half_pixel": 11,
    "pytorch_half_pixel": 11,
    "align_corners": 11,
    "asymmetric": 11,
    "half_pixel_symmetric": 19,
}


@exports(Resize)
def resize(w: Writer, op: Resize, result: Value, x: Value) -> str | None:
    if not _is_usual(op, x, w.opset):
        return None
    scales = list(map(_scale, x.shape, op.shape, op.scales))
    if op.transform != "align_corners" and None not in scales:
        grid = [w.constant(scales, dtypes.FLOAT32)]
    elif op.transform == "align_corners" or all(map(_is_ratio_of_sizes, x.shape, op.shape, op.scales)):
        grid = ["", w.sizes.vector(op.shape)]
    else:
        return None
    return w.compute(
        "Resize",
        x.dtype,
        [w[x]],
        "",
        *grid,
        mode=op.mode,
        coordinate_transformation_mode=op.transform,
        nearest_mode=op.rounding if op.mode == "nearest" else None,
        cubic_coeff_a=float(op.cubic_coefficient) if op.mode == "cubic" else None,
        exclude_outside=1 if op.exclude_outside else None,
        antialias=1 if op.antialias else None,
    )


def _is_usual(op: Resize, x: Value, opset: int) -> bool:
    if opset < _FIRST_TRANSFORMS.get(op.transform, opset + 1) or (op.antialias and opset < _FIRST_ANTIALIAS):
        return False
    if (
        op.in_float32
        or x.dtype == dtypes.FLOAT64
        or not (dtypes.is_float(x.dtype) or (op.mode == "nearest" and x.dtype == dtypes.UINT8))
    ):
        return False
    changed = op.changed_axes(x.shape)
    if any(x.shape[axis] == op.shape[axis] for axis in changed):
        return False  # runtimes take that for a copy
    if op.mode == "nearest":
        return True
    images = x.rank == 4 or (x.rank == 5 and op.mode == "linear")
    return images and min(changed, default=2) >= 2 and (op.mode == "cubic" or not op.exclude_outside)


def _scale(source: Dim, result: Dim, ratio: Ratio) -> float | None:
    """The float32 that gives both this zoom and this size."""
    zoom, shrink = ratio
    if not (isinstance(zoom, int) and isinstance(shrink, int) and zoom > 0 and shrink > 0):
        return None
    scale = np.float32(zoom / shrink)
    if intended_fraction(float(scale)) != Fraction(zoom, shrink):
        return None
    if isinstance(source, int):
        return float(scale) if int(np.float32(source) * scale) == int(source * float(scale)) == result else None
    # A slight zoom leaves a small axis as long as it was.
    exact = Fraction(float(scale)) == Fraction(zoom, shrink) and not 1 < scale < 1.5
    return float(scale) if exact and result == source * zoom // shrink else None


def _is_ratio_of_sizes(source: Dim, result: Dim, ratio: Ratio) -> bool:
    zoom, shrink = size_ratio(result, source)
    return zoom * ratio[1] == shrink * ratio[0]
