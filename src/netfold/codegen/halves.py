"""float16 and bfloat16 to and from float32, in integer arithmetic, which needs no instruction and no library."""

from __future__ import annotations

import numpy as np

from netfold.codegen.machine import Machine
from netfold.codegen.numbers import Number, built_in, select
from netfold.ir import DType
from netfold.ir.dtypes import FLOAT16, FLOAT32

BITS: DType = np.dtype(np.uint16)
_WIDE: DType = np.dtype(np.uint32)
_REBIAS = (127 - 15) << 23


def widen(bits: Number, dtype: DType) -> Number:
    wide = bits.to(_WIDE)
    if dtype != FLOAT16:
        return (wide << 16).bits_as(FLOAT32)
    size = wide & 0x7FFF
    normal = ((size << 13) + select(size >= 0x7C00, wide.like(2 * _REBIAS), _REBIAS)).bits_as(FLOAT32)
    subnormal = size.to(FLOAT32) * 2.0**-24
    return built_in("copysign", select(size < 0x400, subnormal, normal), (wide << 16).bits_as(FLOAT32))


def widen_quickly(bits: Number, dtype: DType, machine: Machine) -> Number:
    """As `widen`, with the processor's own instruction if it has one."""
    if dtype == FLOAT16 and machine.widens_float16:
        return Number(bits.text, bits.text.widen_float16(bits.ref))
    return widen(bits, dtype)


def narrow(x: Number, dtype: DType) -> Number:
    """Rounds to the nearest value, and to the even one at a tie."""
    if dtype != FLOAT16:
        return select(x.unequal(x), 0x7FC0, _round_off(x.bits_as(_WIDE), 16)).to(BITS)
    size = abs(x)
    normal = _round_off(size.bits_as(_WIDE) - _REBIAS, 13)
    subnormal = (size + 0.5).bits_as(_WIDE) & 0x7FF  # floats just above 0.5 are 2^-24 apart, as subnormals are
    finite = select(size < 2.0**-14, subnormal, select(size >= 65520, 0x7C00, normal))
    return (select(x.unequal(x), 0x7E00, finite) | ((x.bits_as(_WIDE) >> 16) & 0x8000)).to(BITS)


def _round_off(bits: Number, count: int) -> Number:
    return (bits + ((bits >> count) & 1) + ((1 << (count - 1)) - 1)) >> count
