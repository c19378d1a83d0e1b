"""The .bin file: the layers' weights, one after the other."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from netfold.exporters.ncnn.layer import Weight
from netfold.ir import Array
from netfold.passes.halves import as_float16

FEWEST_IN_A_TABLE = 1024  # elements, from which a byte for each and the table are smaller than float16
_TABLE_LENGTH = 256
_FLOAT32_TAG, _TABLE_TAG, _FLOAT16_TAG, _INT8_TAG = 0, 1, 0x01306B47, 0x000D4B38


def write_weights(path: Path, weights: Iterable[Weight], fp16: bool, halves: bool, quantized: bool) -> list[str]:
    """Gives notes on how they are stored.

    `halves` and `quantized` say that the source has such weights. Each is then as small as it can be without a change.
    """
    narrowed = overflowing = tabled = widened = 0
    with path.open("wb") as file:
        for weight in weights:
            array = weight.tensor.array
            if weight.tagged and array.dtype == np.int8:
                file.write(struct.pack("<I", _INT8_TAG))
            elif weight.tagged and quantized and (table := _table(array)) is not None:
                tabled += 1
                file.write(struct.pack("<I", _TABLE_TAG))
                file.write(np.resize(table, _TABLE_LENGTH).astype("<f4").data)
                array = np.searchsorted(table, array).astype(np.uint8)
            elif weight.tagged:
                narrow = as_float16(array) if fp16 or halves or quantized else None
                if narrow is not None and not fp16 and (narrow != array).any():
                    narrow = None
                narrowed += narrow is not None
                overflowing += fp16 and narrow is None
                widened += halves and not fp16 and narrow is None and array.size >= FEWEST_IN_A_TABLE
                file.write(struct.pack("<I", _FLOAT32_TAG if narrow is None else _FLOAT16_TAG))
                array = array if narrow is None else narrow
            file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
            file.write(bytes(-array.nbytes % 4))
    kept_halves = halves and narrowed and not fp16
    notes = {
        f"{narrowed} of the weights are rounded to float16": fp16,
        f"{narrowed} of the weights stay float16 in the file, and are widened only as ncnn loads them": kept_halves,
        f"{overflowing} of the weights stay float32, since they leave the range of float16": overflowing,
        f"{widened} of the weights are float32, since float16 would change them; --fp16 rounds them": widened,
        f"{tabled} of the weights are bytes in the file, which ncnn widens to float32 as it loads them": tabled,
    }
    return [note for note, applies in notes.items() if applies]


def _table(array: Array) -> Array | None:
    """The distinct numbers of a large array, ascending, if a byte can tell them apart."""
    if array.size < FEWEST_IN_A_TABLE or len(np.unique(array.flat[:FEWEST_IN_A_TABLE])) > _TABLE_LENGTH:
        return None
    table = np.unique(array)
    return table if len(table) <= _TABLE_LENGTH else None
