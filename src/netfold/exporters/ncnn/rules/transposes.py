"""Transposes, as Permute and as the layers that stand for a reshape, a transpose and a reshape."""

from __future__ import annotations

import itertools

from netfold import ops
from netfold.exporters.axes import swaps
from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.ncnn.layer import MOST_BLOB_AXES
from netfold.ir import Shape, Value, dims, dtypes
from netfold.passes.patterns import Reshape, Transpose, x
from netfold.rewrite import Outcome, decline, rule

# The layer and its mode, by the order of the six axes.
_PIXEL_SHUFFLES = {
    (0, 1, 4, 2, 5, 3): ("PixelShuffle", 0),
    (0, 3, 4, 1, 5, 2): ("PixelShuffle", 1),
    (0, 1, 3, 5, 2, 4): ("Reorg", 0),
    (0, 3, 5, 1, 2, 4): ("Reorg", 1),
}


@rule(Transpose(x).bind("transpose"))
def permute(b: LayerBuilder, root: Value, x: Value, transpose: ops.Transpose) -> Outcome:
    shape, order = _with_batch(b, x.shape, transpose.order)
    if len(order) - 1 > MOST_BLOB_AXES:
        shape, order = _merged(shape, order)
    if len(order) - 1 <= MOST_BLOB_AXES:
        return b.reshape(_permute(b, b.reshape(x, shape), order), root.shape)
    for runs in swaps(shape[1:], [axis - 1 for axis in order[1:]]):
        x = _permute(b, b.reshape(x, (shape[0], *runs)), (0, 1, 3, 2, 4))
    return b.reshape(x, root.shape)


def _with_batch(b: LayerBuilder, shape: Shape, order: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    """The same move with a leading axis that can be the batch, and stays."""
    if order[0] == 0 and b.is_batch(shape[0]):
        return shape, order
    return (1, *shape), (0, *(axis + 1 for axis in order))


def _permute(b: LayerBuilder, blob: Value, order: tuple[int, ...]) -> Value:
    """ncnn numbers the permutations in lexicographic order."""
    code = list(itertools.permutations(range(1, len(order)))).index(order[1:])
    if not code:
        return blob
    return b.layer("Permute", [blob], (blob.shape[axis] for axis in order), {0: code}, dtype=blob.dtype)


def _merged(shape: Shape, order: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    """The same move without axes of size 1, and with neighbours that stay neighbours as one. The batch stays."""
    kept = [axis for axis in range(1, len(shape)) if shape[axis] != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    runs.insert(0, [0])
    before = sorted(runs)
    return tuple(dims.product(shape[axis] for axis in run) for run in before), tuple(map(before.index, runs))


@rule(Transpose(Reshape(x).capture("split")).bind("transpose"), priority=1)
def shuffle_channels(b: LayerBuilder, root: Value, x: Value, split: Value, transpose: ops.Transpose) -> Outcome:
    """The channels of an image are split in two axes, which change places."""
    if x.rank != 4 or not b.is_batch(x.shape[0]) or x.dtype != dtypes.FLOAT32:
        return decline("it is no image")
    shape, order = _merged(*_with_batch(b, split.shape, transpose.order))
    if order != (0, 2, 1, 3) or (shape[0], shape[1] * shape[2]) != x.shape[:2] or not isinstance(shape[1], int):
        return decline("other axes move")
    return b.reshape(b.layer("ShuffleChannel", [x], x.shape, {0: shape[1]}), root.shape)


@rule(Transpose(x).bind("transpose"), priority=1)
def shuffle_pixels(b: LayerBuilder, root: Value, x: Value, transpose: ops.Transpose) -> Outcome:
    """Between channels and square blocks of cells, in either direction."""
    if transpose.order not in _PIXEL_SHUFFLES or not b.is_batch(x.shape[0]) or x.dtype != dtypes.FLOAT32:
        return decline("other axes move")
    kind, mode = _PIXEL_SHUFFLES[transpose.order]
    deep, wide = (x.shape, root.shape) if kind == "PixelShuffle" else (root.shape, x.shape)
    batch, channels, height, block, width, other = wide
    if block != other or not isinstance(block, int):
        return decline("the blocks are not square")
    shapes = [(batch, dims.product(deep[1:4]), height, width), (batch, channels, height * block, width * block)]
    before, after = shapes if kind == "PixelShuffle" else shapes[::-1]
    return b.reshape(b.layer(kind, [b.reshape(x, before)], after, {0: block, 1: mode}), root.shape)


RULES = (permute, shuffle_channels, shuffle_pixels)
