"""Transposes, as Permute and as the layers that stand for a reshape, a transpose and a reshape."""

from __future__ import annotations

import itertools

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.ncnn.layer import MOST_BLOB_AXES
from netfold.ir import Shape, Value, dims
from netfold.passes.patterns import Transpose, x
from netfold.rewrite import Outcome, rule


@rule(Transpose(x).bind("transpose"))
def permute(b: LayerBuilder, root: Value, x: Value, transpose: ops.Transpose) -> Outcome:
    shape, order = x.shape, transpose.order
    if order[0] != 0 or not b.is_batch(shape[0]):
        shape, order = (1, *shape), (0, *(axis + 1 for axis in order))
    if len(order) - 1 > MOST_BLOB_AXES:
        shape, order = _merged(shape, order)
    if len(order) - 1 <= MOST_BLOB_AXES:
        return b.reshape(_permute(b, b.reshape(x, shape), order), root.shape)
    # Swapping two neighbouring runs of axes takes four, whatever lies around them.
    now = list(range(len(order)))
    while now != list(order):
        start = next(place for place, axis in enumerate(order) if now[place] != axis)
        middle = now.index(order[start])
        end = middle + 1
        while end < len(now) and now[end] == order[start + end - middle]:
            end += 1
        runs = now[:1], now[1:start], now[start:middle], now[middle:end], now[end:]
        x = _permute(b, b.reshape(x, (dims.product(shape[axis] for axis in run) for run in runs)), (0, 1, 3, 2, 4))
        now[start:end] = now[middle:end] + now[start:middle]
    return b.reshape(x, root.shape)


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


RULES = (permute,)
