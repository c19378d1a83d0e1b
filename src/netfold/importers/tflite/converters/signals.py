"""The Fourier transform, and what is read from its complex result."""

from __future__ import annotations

from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import converts
from netfold.ir import Value, require
from netfold.ops import Fft, GraphBuilder
from netfold.ops.slicing import split_axis


@converts("RFFT2D", in_parts=True, limits="its result can only be rearranged or taken apart")
def real_transform(b: GraphBuilder, layer: Layer, x: Value, lengths: Value) -> list[Value]:
    require(x.rank >= 2, f"{x.type} has no two axes to transform")
    height, width = layer.sizes(lengths, "lengths", 2)
    bins = b.emit(Fft(x.rank - 1, width, onesided=True), b.unsqueeze(x, [-1]))
    if (height, x.shape[-2]) != (1, 1):
        bins = b.emit(Fft(x.rank - 2, height), bins)
    return [b.squeeze(part, [-1]) for part in split_axis(b, bins, x.rank, [1, 1])]


@converts("REAL", "IMAG", in_parts=True)
def part(b: GraphBuilder, layer: Layer, real: Value, imaginary: Value) -> Value:
    return real if layer.name == "REAL" else imaginary


@converts("COMPLEX_ABS", in_parts=True)
def magnitude(b: GraphBuilder, layer: Layer, real: Value, imaginary: Value) -> Value:
    return b.pointwise("sqrt", b.add(b.mul(real, real), b.mul(imaginary, imaginary)))
