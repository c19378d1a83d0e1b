"""The .bin file: the layers' weights, one after the other."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from netfold.exporters.ncnn.layer import Weight
from netfold.exporters.preparation import as_float16

_FLOAT32_TAG, _FLOAT16_TAG = 0, 0x01306B47


def write_weights(path: Path, weights: Iterable[Weight], fp16: bool) -> list[str]:
    """Gives notes on what `fp16` did."""
    narrowed = overflowing = 0
    with path.open("wb") as file:
        for weight in weights:
            array = weight.tensor.array
            if weight.tagged:
                narrow = as_float16(array) if fp16 else None
                narrowed += narrow is not None
                overflowing += fp16 and narrow is None
                file.write(struct.pack("<I", _FLOAT32_TAG if narrow is None else _FLOAT16_TAG))
                array = array if narrow is None else narrow
            file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
            file.write(bytes(-array.nbytes % 4))
    notes = [f"{narrowed} of the weights are rounded to float16"] * fp16
    return notes + [f"{overflowing} of the weights stay float32, since they exceed float16"] * (overflowing > 0)
