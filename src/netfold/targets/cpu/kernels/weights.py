"""How the microkernel reads its right operand: in place or packed, widened if it is narrow, and fetched ahead."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from netfold.codegen import halves
from netfold.codegen.memory import Lanes, Pointer, Variable
from netfold.codegen.numbers import Index, Number, dot
from netfold.ir import dims, dtypes
from netfold.lowering.operands import Operand
from netfold.targets.cpu.kernels.kernel import Frame

if TYPE_CHECKING:
    from netfold.targets.cpu.kernels.contraction import Contraction

CACHE_LINE = 64
_STREAM_AHEAD = 4096  # bytes, for weights that only one tile reads


@dataclass(frozen=True)
class Widening:
    """With `nibbles`, a byte holds two rows, the first in its low half, and the kernel's depth counts bytes.

    Each `block` steps of the depth have a row of offsets and then one of scales in `by_block`, packed by panel.
    """

    nibbles: bool = False
    block: int = 0
    by_block: Operand | None = None


class Weights:
    """The right operand of one task, in one block of the depth."""

    def __init__(
        self,
        kernel: Contraction,
        frame: Frame,
        batch: list[Index],
        panel: Index,
        vectors: list[tuple[int, Lanes]],
        block: Index,
    ) -> None:
        tiling = kernel.tiling
        self.kernel, self.frame, self.panel, self.vectors = kernel, frame, panel, vectors
        self.first = block * (tiling.block_depth or 0)
        self.rows_in_a_step = 2 if kernel.widening and kernel.widening.nibbles else 1
        self.ahead: Variable | None = None
        self.streamed_bytes = 0
        if not kernel.packed:
            taps: list[Index] = [0] * len(kernel.window)
            self.base = frame.pointer(kernel.right, [*batch, *taps, self.first, panel * tiling.columns])
            *self.tap_strides, self.stride = frame.sizes(kernel.right.strides[len(batch) : -1])
            return
        depth = dims.evaluate(kernel.depth, {})
        step = tiling.block_depth or depth
        width = len(vectors) * frame.machine.lanes(kernel.sum_type)
        panel_size = -(-depth // step) * step * kernel.taps * tiling.columns
        self.vectors = [(offset, Lanes(lanes.width)) for offset, lanes in vectors]  # packing has padded them
        self.stride = width
        sizes = [axis.taps for axis in kernel.window]
        self.tap_strides = [math.prod(sizes[axis + 1 :]) * step * width for axis in range(len(sizes))]
        block_size = kernel.taps * step * width
        self.base = frame.pointer(kernel.right, [*batch, 0]) + (panel * panel_size + block * block_size)
        # The block that follows in memory is needed next. Each tile of this one fetches its share of it.
        tiles = tiling.block_rows // tiling.rows
        self.share = min(-(-width * kernel.right.dtype.itemsize // tiles), CACHE_LINE)
        self.ahead = frame.variable((self.base + block_size).address) if tiles > 1 else None
        self.streamed_bytes = width * kernel.right.dtype.itemsize if tiles == 1 else 0

    def start(self, taps: list[Index]) -> Pointer:
        return self.base + dot(taps, self.tap_strides)

    def load(self, start: Pointer, index: Index) -> list[list[Number]]:
        """The vectors of each row in a step."""
        stored = [(start + index * self.stride + offset).load(lanes) for offset, lanes in self.vectors]
        widening, dtype = self.kernel.widening, self.kernel.right.dtype
        if widening is None:
            return [stored]
        if dtypes.is_half(dtype):
            return [[halves.widen_quickly(bits, dtype, self.frame.machine) for bits in stored]]
        words = [vector.to(dtypes.INT32) for vector in stored]
        rows = [[word & 15 for word in words], [word >> 4 for word in words]] if widening.nibbles else [words]
        floats = [[word.to(dtypes.FLOAT32) for word in row] for row in rows]
        if widening.by_block is None:
            return floats
        blocks = dims.evaluate(dims.ceil_divide(self.kernel.depth, widening.block), {})
        table = self.frame.pointer(widening.by_block) + self.panel * (2 * blocks * self.kernel.tiling.columns)
        table += (self.first + index) // widening.block * 2 * self.stride
        offsets, scales = ([(table + row + at).load(lanes) for at, lanes in self.vectors] for row in (0, self.stride))
        return [[(step + offset) * scale for step, offset, scale in zip(row, offsets, scales)] for row in floats]

    def prefetch(self, start: Pointer, index: Index) -> None:
        for line in range(0, self.streamed_bytes, CACHE_LINE):
            (Pointer.at((start + index * self.stride).address, dtypes.UINT8) + (_STREAM_AHEAD + line)).prefetch(level=2)
        if self.ahead:
            Pointer.at(self.ahead.get(), dtypes.UINT8).prefetch(level=2)
            self.ahead.set(self.ahead.get() + self.share)
