"""Weights in GGUF's block formats. Each decoder turns a row of bytes for each block into a row of float32."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netfold.errors import UnsupportedError
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.importers.onnx.tensors import element_type
from netfold.ir import DType, Value, dims, dtypes, require
from netfold.ops import BitCast, GraphBuilder

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALVED_POWERS = tuple(2.0 ** (exponent - 128) for exponent in range(256))


class _Blocks:
    """Reads the members of all blocks at once, from the first to the last."""

    def __init__(self, b: GraphBuilder, rows: Value) -> None:
        self.b, self._rows, self._offset = b, rows, 0

    def bytes(self, count: int) -> Value:
        self._offset += count
        return self.b.slice_axis(self._rows, 1, self._offset - count, count)

    def signed_bytes(self, count: int) -> Value:
        return self.b.cast(self.bytes(count), np.int8)

    def number(self, dtype: DType = dtypes.FLOAT16) -> Value:
        """One little-endian float."""
        b, word = self.b, np.dtype(f"u{dtype.itemsize}")
        places = b.constant([256**place for place in range(dtype.itemsize)], word)
        return b.emit(BitCast(dtype), b.reduce("sum", b.mul(b.cast(self.bytes(dtype.itemsize), word), places), [1]))

    def fields(self, count: int, bits: int, run: int) -> Value:
        """The fields of `count` bytes, in which each `run` of bytes gives all its lowest fields first."""
        b, blocks = self.b, self._rows.shape[0]
        runs = b.reshape(self.bytes(count), (blocks, count // run, 1, run))
        shifted = b.pointwise("shift_right", runs, b.constant(np.arange(0, 8, bits)[:, None], dtypes.UINT8))
        return b.reshape(b.pointwise("and", shifted, 2**bits - 1), (blocks, count * 8 // bits))

    def joined(self, low: Value, high: Value | None = None, weight: int = 16, less: int = 0) -> Value:
        """low + high * weight - less, as int8."""
        b = self.b
        return b.sub(b.cast(low if high is None else b.add(low, b.mul(high, weight)), np.int8), less)

    def looked_up(self, table: tuple[float, ...], codes: Value) -> Value:
        return self.b.gather(self.b.constant(table, dtypes.FLOAT32), self.b.cast(codes, dtypes.INT32), 0)

    def scaled(self, codes: Value, scales: Value, offsets: Value | None = None) -> Value:
        """codes * scale + offset in float32. Each scale and offset serves an equal share of a block."""
        b, (blocks, shares) = self.b, scales.shape
        grouped = b.reshape(b.cast(codes, dtypes.FLOAT32), (blocks, shares, codes.shape[1] // shares))
        result = b.mul(grouped, b.unsqueeze(b.cast(scales, dtypes.FLOAT32), [2]))
        if offsets is not None:
            result = b.add(result, b.unsqueeze(b.cast(offsets, dtypes.FLOAT32), [2]))
        return b.reshape(result, codes.shape)


@dataclass(frozen=True)
class _Format:
    elements: int
    bytes: int
    decode: Callable[[_Blocks], Value]


def _small(blocks: _Blocks, bits: int, has_offset: bool) -> Value:
    scale, offset = blocks.number(), blocks.number() if has_offset else None
    high = blocks.fields(4, 1, 1) if bits == 5 else None
    codes = blocks.joined(blocks.fields(16, 4, 16), high, less=0 if has_offset else 2 ** (bits - 1))
    return blocks.scaled(codes, scale, offset)


def _whole_bytes(blocks: _Blocks, count: int, scale_type: DType, skipped: int = 0) -> Value:
    scale, _ = blocks.number(scale_type), blocks.bytes(skipped)
    return blocks.scaled(blocks.signed_bytes(count), scale)


def _two_level(blocks: _Blocks, codes: Value, scales: Value, minimums: Value, scale: Value, minimum: Value) -> Value:
    """The scales and minimums of a block's shares are themselves quantized."""
    offsets = blocks.b.pointwise("neg", blocks.scaled(minimums, minimum))
    return blocks.scaled(codes, blocks.scaled(scales, scale), offsets)


def _q2_k(blocks: _Blocks) -> Value:
    both, codes = blocks.fields(16, 4, 16), blocks.fields(64, 2, 32)
    scales, minimums = (blocks.b.slice_axis(both, 1, start, 16) for start in (0, 16))
    return _two_level(blocks, codes, scales, minimums, blocks.number(), blocks.number())


def _q3_k(blocks: _Blocks) -> Value:
    high, low = blocks.fields(32, 1, 32), blocks.fields(64, 2, 32)
    scales = blocks.joined(blocks.fields(8, 4, 8), blocks.fields(4, 2, 4), less=32)
    return blocks.scaled(blocks.joined(low, high, weight=4, less=4), blocks.scaled(scales, blocks.number()))


def _q4_or_q5_k(blocks: _Blocks, bits: int) -> Value:
    """Of eight 6-bit scales or minimums, four have a byte each, whose top bits complete a nibble for each other."""
    b, scale, minimum = blocks.b, blocks.number(), blocks.number()
    own_bytes, nibbles = [blocks.bytes(4), blocks.bytes(4)], blocks.fields(4, 4, 4)
    scales, minimums = (
        b.concat([b.pointwise("and", own, 63), b.add(b.slice_axis(nibbles, 1, start, 4), b.mul(b.div(own, 64), 16))], 1)
        for own, start in zip(own_bytes, (0, 4))
    )
    high = blocks.fields(32, 1, 32) if bits == 5 else None
    return _two_level(blocks, blocks.joined(blocks.fields(128, 4, 32), high), scales, minimums, scale, minimum)


def _q6_k(blocks: _Blocks) -> Value:
    codes = blocks.joined(blocks.fields(128, 4, 64), blocks.fields(64, 2, 32), less=32)
    return blocks.scaled(codes, blocks.scaled(blocks.signed_bytes(16), blocks.number()))


def _iq4_nl(blocks: _Blocks) -> Value:
    scale = blocks.number()
    return blocks.scaled(blocks.looked_up(_NONLINEAR_LEVELS, blocks.fields(16, 4, 16)), scale)


def _iq4_xs(blocks: _Blocks) -> Value:
    scale, high = blocks.number(), blocks.fields(2, 2, 1)
    scales = blocks.scaled(blocks.joined(blocks.fields(4, 4, 1), high, less=32), scale)
    return blocks.scaled(blocks.looked_up(_NONLINEAR_LEVELS, blocks.fields(128, 4, 16)), scales)


def _tq2_0(blocks: _Blocks) -> Value:
    return blocks.scaled(blocks.joined(blocks.fields(64, 2, 32), less=1), blocks.number())


def _mxfp4(blocks: _Blocks) -> Value:
    scale = blocks.looked_up(_HALVED_POWERS, blocks.bytes(1))
    return blocks.scaled(blocks.looked_up(_DOUBLED_FLOAT4, blocks.fields(16, 4, 16)), scale)


FORMATS = {
    "q4_0": _Format(32, 18, lambda blocks: _small(blocks, 4, has_offset=False)),
    "q4_1": _Format(32, 20, lambda blocks: _small(blocks, 4, has_offset=True)),
    "q5_0": _Format(32, 22, lambda blocks: _small(blocks, 5, has_offset=False)),
    "q5_1": _Format(32, 24, lambda blocks: _small(blocks, 5, has_offset=True)),
    "q8_0": _Format(32, 34, lambda blocks: _whole_bytes(blocks, 32, dtypes.FLOAT16)),
    "q8_1": _Format(32, 36, lambda blocks: _whole_bytes(blocks, 32, dtypes.FLOAT16, skipped=2)),
    "q2_k": _Format(256, 84, _q2_k),
    "q3_k": _Format(256, 110, _q3_k),
    "q4_k": _Format(256, 144, lambda blocks: _q4_or_q5_k(blocks, 4)),
    "q5_k": _Format(256, 176, lambda blocks: _q4_or_q5_k(blocks, 5)),
    "q6_k": _Format(256, 210, _q6_k),
    "q8_k": _Format(256, 292, lambda blocks: _whole_bytes(blocks, 256, dtypes.FLOAT32)),
    "iq4_nl": _Format(32, 18, _iq4_nl),
    "iq4_xs": _Format(256, 136, _iq4_xs),
    "tq2_0": _Format(256, 66, _tq2_0),
    "mxfp4": _Format(32, 17, _mxfp4),
}


@converts("DequantizePacked", limits=f"only the formats {', '.join(FORMATS)}")
def dequantize_packed(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    name, shape = layer.attribute("format"), layer.integers("shape")
    form = FORMATS.get(name.removeprefix("gguf:")) if name.startswith("gguf:") else None
    if form is None:
        raise UnsupportedError(f"netfold lacks its format {name!r}; it has gguf: followed by {', '.join(FORMATS)}")
    require(x.dtype == dtypes.UINT8 and x.rank == 1, f"it takes a vector of bytes, not {x.type}")
    require(bool(shape) and shape[-1] % form.elements == 0, f"its last size must be a multiple of {form.elements}")
    decoded = form.decode(_Blocks(b, b.reshape(x, (dims.product(shape) // form.elements, form.bytes))))
    return b.cast(b.reshape(decoded, shape), element_type(layer.attribute("output_dtype"), "its result"))
