"""Sampling images at places that a tensor gives."""

from __future__ import annotations

from netfold.exporters.onnx.rules.activations import is_single_or_half
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Value, dtypes
from netfold.ops import GridSample, RoiAlign

_FIRST_GRID_AND_HALF_PIXEL = 16
_FIRST_GRID_OF_ANY_RANK = 20
_FIRST_ROI_ALIGN_WITHOUT_KERNEL = 22  # ONNX Runtime has none for this version of the op


@exports(GridSample)
def grid_sample(w: Writer, op: GridSample, result: Value, x: Value, grid: Value) -> str | None:
    any_rank = w.opset >= _FIRST_GRID_OF_ANY_RANK
    has_rank = x.rank == 4 or (x.rank == 5 and any_rank and op.mode != "cubic")
    if w.opset < _FIRST_GRID_AND_HALF_PIXEL or not has_rank or not is_single_or_half(x) or grid.dtype != x.dtype:
        return None
    mode = op.mode if any_rank or op.mode == "nearest" else "bi" + op.mode
    attributes = {"mode": mode, "padding_mode": op.outside, "align_corners": op.align_corners}
    return w.compute("GridSample", x.dtype, (w[x], w[grid]), **attributes)


@exports(RoiAlign)
def roi_align(w: Writer, op: RoiAlign, result: Value, x: Value, boxes: Value, places: Value) -> str | None:
    rows, columns = op.samples
    chooses_transform = w.opset >= _FIRST_GRID_AND_HALF_PIXEL
    if (op.half_pixel and not chooses_transform) or not (op.adaptive or (isinstance(rows, int) and rows == columns)):
        return None
    if w.opset >= _FIRST_ROI_ALIGN_WITHOUT_KERNEL:
        return None
    transform = "half_pixel" if op.half_pixel else "output_half_pixel"
    return w.compute(
        "RoiAlign",
        x.dtype,
        (w[x], w[boxes]),
        w.cast(w[places], places.dtype, dtypes.INT64),
        mode="avg" if op.kind == "mean" else "max",
        output_height=op.bins[0],
        output_width=op.bins[1],
        sampling_ratio=0 if op.adaptive else rows,
        spatial_scale=float(op.scale),
        coordinate_transformation_mode=transform if chooses_transform else None,
    )
