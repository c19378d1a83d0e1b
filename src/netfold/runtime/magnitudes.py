"""The scales within one output, such as a detector's boxes up to 640 beside its scores under 1.

A *channel* is all the elements that have one index along one axis: a row, a column or a plane.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netfold.ir import Array

_FEWEST_IN_A_CHANNEL = 8  # fewer may all be near zero by chance
_MOST_SAMPLED = 1 << 16
_GAP = 16
_FEWEST_IN_A_PART = 4
_NEGLIGIBLE = 1e-6


def magnitudes(array: Array) -> Array:
    """Absolute values, with 0 for what is not finite."""
    wide = np.abs(array.astype(np.float64 if array.itemsize > 4 else np.float32))
    return np.where(np.isfinite(wide), wide, 0)


def channel_peaks(sizes: Array, axis: int) -> Array:
    return np.asarray(sizes.max(tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True, initial=0))


def small_magnitude(sizes: Array) -> float:
    """The first decile of the distinct magnitudes, which neither zeros nor a mask's fill value can sway."""
    sample = sizes.flat[:: sizes.size // _MOST_SAMPLED | 1]
    distinct = np.unique(sample[sample > 0])
    return float(distinct[len(distinct) // 10]) if distinct.size else 0.0


def channel_scales(sizes: Array) -> list[Array]:
    """For each axis, the largest magnitude in each channel. That of a short channel is at least a small one."""
    small = small_magnitude(sizes)
    return [
        np.maximum(channel_peaks(sizes, axis), small * (sizes.size < _FEWEST_IN_A_CHANNEL * length))
        for axis, length in enumerate(sizes.shape)
    ]


def small_parts(samples: Sequence[Array]) -> list[tuple[int, Array]]:
    """Sets of channels that lie far under the others in all samples of an output, each as an axis and indices.

    Probabilities have one scale however small they are, and channels that are mostly zero or negligible have none.
    """
    sizes = [magnitudes(sample) for sample in samples]
    parts: list[tuple[int, Array]] = []
    for axis in range(samples[0].ndim if len({sample.ndim for sample in samples}) == 1 else 0):
        if len({sample.shape[axis] for sample in samples}) > 1:
            continue
        peaks = np.max([channel_peaks(each, axis).ravel() for each in sizes], 0)
        levels = np.unique(peaks[peaks > _NEGLIGIBLE * min(peaks.max(initial=0), 1)])
        for level in np.flatnonzero(levels[1:] > _GAP * levels[:-1]):
            above = (sample.take(np.flatnonzero(peaks <= levels[level + 1]), axis) for sample in samples)
            indices = np.flatnonzero(peaks <= levels[level])
            taken = [each.take(indices, axis) for each in sizes]
            filled, count = sum(map(np.count_nonzero, taken)), sum(each.size for each in taken)
            if filled >= max(_FEWEST_IN_A_PART, count / 2) and not all(map(_are_probabilities, above)):
                parts.append((axis, indices))
    return parts


def _are_probabilities(array: Array) -> bool:
    return not ((array < 0) | (array > 1)).any()
