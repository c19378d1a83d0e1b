"""Resizes of two neighbouring axes. Any other becomes gathers, by its decomposition."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.rules.convolutions import channels_first, channels_last, last_shape
from netfold.ir import Array, Dim, Value, dims
from netfold.ops.resize import Transform
from netfold.rewrite import Apply, Outcome, decline, rule

_GRIDS: tuple[Transform, ...] = ("asymmetric", "half_pixel", "align_corners")
_TRIAL_SIZE = 5  # under a whole zoom, all cells away from the edges are treated alike


@rule(Apply(ops.Resize).bind("op"))
def resize(b: BuiltinBuilder, root: Value, op: ops.Resize) -> Outcome:
    (x,) = root.operands
    changed = set(op.changed_axes(x.shape))
    if x.rank != 4 or op.region or op.mode == "cubic" or not changed or not (changed <= {2, 3} or changed <= {1, 2}):
        return decline("there is no such kernel")
    kind = "RESIZE_BILINEAR" if op.mode == "linear" else "RESIZE_NEAREST_NEIGHBOR"
    b.require(kind, x.dtype)
    fits = _samples_alike if op.mode == "linear" else _picks_alike
    grid = next((grid for grid in _GRIDS if all(fits(op, axis, x.shape[axis], grid) for axis in changed)), None)
    if grid is None:
        return decline("the kernel would sample other places")
    moves = 3 in changed
    x, shape = (channels_last(b, x), last_shape(root.shape)) if moves else (x, root.shape)
    options = {"alignCorners": grid == "align_corners", "halfPixelCenters": grid == "half_pixel"}
    result = b.builtin(kind, [x, b.integers(shape[1:3])], shape, None, **options)
    return channels_first(b, result) if moves else result


def _samples_alike(op: ops.Resize, axis: int, source: Dim, grid: Transform) -> bool:
    result, (zoom, shrink) = op.shape[axis], op.scales[axis]
    if op.antialias and not dims.provably_at_most(shrink, zoom):
        return False
    scales = tuple((result, source) for _ in op.scales)
    kernel = replace(op, scales=scales, transform=grid)
    own, other = op.positions(axis, source), kernel.positions(axis, source)
    return own.step * other.unit == other.step * own.unit and own.start * other.unit == other.start * own.unit


def _picks_alike(op: ops.Resize, axis: int, source: Dim, grid: Transform) -> bool:
    """Decided by trial, since the kernel finds its cells in float32."""
    result, (zoom, shrink) = op.shape[axis], op.scales[axis]
    if not (isinstance(source, int) and isinstance(result, int)):
        whole = isinstance(zoom, int) and shrink == 1 and result == zoom * source
        if not whole or grid != "half_pixel" or op.transform == "align_corners":
            return False
        source, result = _TRIAL_SIZE, _TRIAL_SIZE * dims.evaluate(zoom, {})
    if not source or dims.static((zoom, shrink)) is None:
        return False
    (picked,) = replace(op, shape=(result,), scales=((zoom, shrink),)).evaluate(np.arange(source))
    return np.array_equal(picked, _kernel_cells(source, result, grid))


def _kernel_cells(source: int, result: int, grid: Transform) -> Array:
    ends = int(grid == "align_corners" and result > 1)
    scale = np.float32(source - ends) / np.float32(result - ends)
    places = (np.arange(result, dtype=np.float32) + np.float32(0.5 * (grid == "half_pixel"))) * scale
    cells: Array = np.minimum(np.floor(places.astype(np.float64) + 0.5 * (grid == "align_corners")), source - 1)
    return cells


RULES = (resize,)
