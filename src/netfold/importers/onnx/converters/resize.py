"""Resize, and Upsample before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from netfold.importers.onnx.converters.indexing import listed_axes
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Dim, Shape, Value, dims, require
from netfold.ops import GraphBuilder, Resize
from netfold.ops.resize import Ratio, size_ratio
from netfold.ops.scaling import scaled_size


def _by_sizes(layer: Layer, sources: Shape, sizes: Shape) -> list[tuple[Dim, Ratio]]:
    policy = layer.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return [(size, size_ratio(size, source)) for source, size in zip(sources, sizes)]
    pick, axes = dims.minimum if policy == "not_larger" else dims.maximum, range(len(sources))
    numerators = (sizes[axis] * dims.product(sources[:axis] + sources[axis + 1 :]) for axis in axes)
    zoom = size_ratio(reduce(pick, numerators), dims.product(sources))

    def zoomed(axis: int, leader: int) -> Dim:
        """The size of `axis` at the zoom of `leader`, with halves rounded up."""
        doubled = 2 * sources[axis] * sizes[leader] + sources[leader]
        return sizes[axis] if axis == leader else doubled // (2 * sources[leader])

    return [(reduce(pick, (zoomed(axis, leader) for leader in axes)), zoom) for axis in axes]


def _grid(x: Value, axes: Sequence[int], changes: Sequence[tuple[Dim, Ratio]]) -> tuple[Shape, tuple[Ratio, ...]]:
    by_axis = dict(zip(axes, changes))
    columns = [by_axis.get(axis, (size, (1, 1))) for axis, size in enumerate(x.shape)]
    return tuple(size for size, _ in columns), tuple(zoom for _, zoom in columns)


@converts("Resize", structure=["roi", "scales", "sizes"])
def resize(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    if layer.version < 11:
        return upsample(b, layer, x)
    axes, sizes = listed_axes(layer, x.rank, x.rank), layer.sizes("sizes")
    scales, sources = layer.floats("scales"), tuple(x.shape[axis] for axis in axes)
    given = sorted((len(sizes), len(scales)))
    require(given == [0, len(axes)], f"it needs either scales or sizes, with an entry for each of {len(axes)} axes")
    changes = _by_sizes(layer, sources, sizes) if sizes else list(map(partial(scaled_size, b), sources, scales))
    op = Resize(*_grid(x, axes, changes), layer.attribute("mode"), layer.attribute("coordinate_transformation_mode"))
    # Attributes that the mode ignores keep their defaults, so that equal ops compare equal.
    if op.mode == "nearest":
        op = replace(op, rounding=layer.attribute("nearest_mode"))
    else:
        excludes, antialias = bool(layer.attribute("exclude_outside")), bool(layer.attribute("antialias"))
        op = replace(op, exclude_outside=excludes, antialias=antialias)
    if op.mode == "cubic":
        op = replace(op, cubic_coefficient=layer.attribute("cubic_coeff_a"))
    if op.transform == "tf_crop_and_resize":
        roi = layer.floats("roi")
        require(len(roi) == 2 * len(axes), f"its roi needs a start and an end for each of {len(axes)} axes")
        regions = dict(zip(axes, zip(roi, roi[len(axes) :])))
        region = tuple(regions.get(axis, (0.0, 1.0)) for axis in range(x.rank))
        op = replace(op, region=region, fill=layer.attribute("extrapolation_value"))
    return _emit(b, op, x)


@converts("Upsample", structure=["scales"])
def upsample(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """Also Resize in opset 10. The nearest cell is the one below on an axis that grows, and above on the others."""
    scales = layer.floats("scales") or (1, 1, *layer.floats("height_scale"), *layer.floats("width_scale"))
    require(len(scales) == x.rank, f"{x.type} needs a scale for each axis, not {list(scales)}")
    changes = list(map(partial(scaled_size, b), x.shape, scales))
    if layer.choice("mode", "nearest", "linear", "bilinear") != "nearest":
        return _emit(b, Resize(*_grid(x, range(x.rank), changes), "linear", "asymmetric"), x)
    for grows in (False, True):
        axes = [axis for axis, scale in enumerate(scales) if (scale >= 1) == grows]
        grid = _grid(x, axes, [changes[axis] for axis in axes])
        x = _emit(b, Resize(*grid, "nearest", "asymmetric", "floor" if grows else "ceil"), x)
    return x


def _emit(b: GraphBuilder, op: Resize, x: Value) -> Value:
    return b.emit(op, x) if op.changed_axes(x.shape) else x
