"""Ops that put the cells of windows back in their places."""

from __future__ import annotations

from netfold.importers.onnx.converters.windows import Window
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Guard, Value, dims, require
from netfold.ops import GraphBuilder, ScatterND
from netfold.ops.lookups import coordinates, counting


@converts("MaxUnpool", structure=["output_shape"])
def max_unpool(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    window = Window.of(layer, x.rank, layer.integers("kernel_shape"))
    axes = zip(x.shape[2:], window.strides, window.extents, window.pads)
    spatial = ((size - 1) * stride + span - before - after for size, stride, span, (before, after) in axes)
    shape = layer.sizes("output_shape") or (*x.shape[:2], *spatial)
    require(len(shape) == x.rank == indices.rank, f"its indices and its output_shape must have {x.rank} axes")
    zeros = b.full((dims.product(shape),), 0, x.dtype)
    return b.reshape(b.emit(ScatterND(), zeros, b.unsqueeze(b.assume(indices, x.shape), [-1]), x), shape)


@converts("Col2Im", structure=["image_shape", "block_shape"])
def columns_to_image(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """Adds each tap of each window to its cell of the padded image, which is then cropped."""
    image, taps = layer.sizes("image_shape"), layer.integers("block_shape")
    require(x.rank == 3 and len(image) == len(taps), f"{x.type} does not hold blocks of {list(taps)} in {list(image)}")
    window, count = Window.of(layer, len(taps) + 2, taps), len(taps)
    padded = tuple(size + before + after for size, (before, after) in zip(image, window.pads))
    positions = tuple((size - span) // stride + 1 for size, span, stride in zip(padded, window.extents, window.strides))
    batch, channels = x.shape[0], x.shape[1] // dims.product(taps)
    b.guard(Guard(x.shape[2], "==", dims.product(positions), f"{x.type} must have a column for each block"))
    columns = b.reshape(x, (batch, channels, *taps, *positions))
    cells = [
        b.add(
            b.mul(counting(b, taps[axis], axis, 2 * count), window.dilations[axis]),
            b.mul(counting(b, positions[axis], count + axis, 2 * count), window.strides[axis]),
        )
        for axis in range(count)
    ]
    zeros = b.full((*padded, batch, channels), 0, x.dtype)
    sums = b.emit(ScatterND("add"), zeros, coordinates(b, cells), b.transpose(columns, (*range(2, columns.rank), 0, 1)))
    starts = (0, 0, *(before for before, _ in window.pads))
    return b.slice(b.transpose(sums, (count, count + 1, *range(count))), starts, (batch, channels, *image))
