"""Sparse tensors, which are a tree with a level for each axis and then for each axis of a block."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from netfold.ir import Array, require

_DENSE = 0  # of DimensionType
_MOST_ELEMENTS = 2**31 - 1


def densified(name: str, elements: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """A dense level lists all of its indices. A compressed one lists, for each parent, those that are present."""
    problem = f"the sparse tensor {name!r} is malformed"
    order, blocked, levels = _vector(sparsity.traversalOrder), _vector(sparsity.blockMap), sparsity.dimMetadata or ()
    rank = len(shape)
    require(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order), problem)
    require(math.prod(shape) <= _MOST_ELEMENTS, problem)
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked.tolist(), rank):
        block = levels[order.tolist().index(inner)].denseSize
        require(0 <= axis < rank and block > 0 and sizes[axis] % block == 0, problem)
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block

    offsets = np.zeros(1, np.int64)
    for axis, level in zip(order, levels):
        if level.format == _DENSE:
            offsets = np.add.outer(offsets, np.arange(sizes[axis]) * steps[axis]).ravel()
            continue
        segments, indices = (_vector(part and part.values) for part in (level.arraySegments, level.arrayIndices))
        counts = np.diff(segments)
        require(len(counts) == len(offsets) and counts.min(initial=0) >= 0 and counts.sum() == len(indices), problem)
        require(bool(((indices >= 0) & (indices < sizes[axis])).all()), problem)
        offsets = np.repeat(offsets, counts) + indices * steps[axis]
    require(len(offsets) == len(elements), problem)
    dense = np.zeros(math.prod(shape), elements.dtype)
    dense[offsets] = elements
    return dense.reshape(shape)


def _vector(stored: Any) -> Array:
    return np.array(() if stored is None else stored, np.int64)
