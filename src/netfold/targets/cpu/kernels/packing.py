"""Constant weights, laid out once in the order in which the microkernel reads them.

For each batch entry: [panel][block of the depth][tap][depth][column]. The last panel is only as many whole vectors
wide as it needs, and the last block is padded with zeros.
"""

from __future__ import annotations

import math

from netfold.ir import Array
from netfold.lowering.views import Buffer, View
from netfold.targets.cpu.kernels.tiling import Tiling


def pack(weights: Array, batch_rank: int, tiling: Tiling, lanes: int) -> View:
    """From [*batch, *taps, depth, column] to a view [*batch, packed] of a buffer that is filled when it is loaded."""
    batch, (*taps, depth, columns) = weights.shape[:batch_rank], weights.shape[batch_rank:]
    step = tiling.block_depth or depth
    blocks = -(-depth // step)
    column_size = blocks * math.prod(taps) * step
    size = -(-columns // lanes) * lanes * column_size

    def fill(zeroed: Array) -> None:
        packed = zeroed.reshape(*batch, size)
        for first in range(0, columns, tiling.columns):
            panel = weights[..., first : first + tiling.columns]
            width = -(-panel.shape[-1] // lanes) * lanes
            stretch = packed[..., first * column_size : (first + width) * column_size]
            by_block = stretch.reshape(*batch, blocks, *taps, step, width)
            for block in range(blocks):
                part = panel[..., block * step : (block + 1) * step, :]
                by_block[(slice(None),) * batch_rank + (block,)][..., : part.shape[-2], : part.shape[-1]] = part

    return View.dense(Buffer("constant", weights.dtype, math.prod(batch) * size, pack=fill), (*batch, size))
