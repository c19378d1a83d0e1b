"""Sparse tensors, which are a tree with a level for each axis and then for each axis of a block."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from netfold import limits
from netfold.ir import Array, require

_DENSE = 0  # of DimensionType


def densified(name: str, elements: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """A dense level lists all of its indices. A compressed one lists, for each parent, those that are present."""
    problem = f"the sparse tensor {name!r} is malformed"
    order, blocked, levels = _vector(sparsity.traversalOrder), _vector(sparsity.blockMap), sparsity.dimMetadata or ()
    rank = len(shape)
    require(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order), problem)
    limits.require_tensor(shape, elements.itemsize, f"the sparse tensor {name!r}")
    limits.UNSTORED_BYTES.require((math.prod(shape) - len(elements)) * elements.itemsize, f"the sparse tensor {name!r}")
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked.tolist(), rank):
        block = levels[order.tolist().index(inner)].denseSize
        require(0 <= axis < rank and block > 0 and sizes[axis] % block == 0, problem)
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block

    # Every place on a level leads to a segment or to an element of the file, which bounds their number.
    stored = len(elements) + sum(len(_vector(level.arraySegments and level.arraySegments.values)) for level in levels)
    offsets = np.zeros(1, np.int64)
    for axis, level in zip(order, levels):
        if level.format == _DENSE:
            require(len(offsets) * sizes[axis] <= stored, problem)
            offsets = np.add.outer(offsets, np.arange(sizes[axis] if len(offsets) else 0) * steps[axis]).ravel()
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
