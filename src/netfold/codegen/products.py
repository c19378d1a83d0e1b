"""Sums of products of narrow integers, which are packed into the lanes of int32 vectors. None saturates."""

from __future__ import annotations

from netfold.codegen.machine import Machine
from netfold.codegen.numbers import Number
from netfold.ir import DType


def add_products(machine: Machine, total: Number, left: Number, right: Number, part: DType) -> Number:
    """Adds the products of the parts of each lane: two of int16, or four of the machine's bytes and of int8."""
    left, right = left.spread(total.lanes), right.spread(total.lanes)
    if part.itemsize == 1:
        assert part == machine.product_bytes
        return Number(
            total.text, total.text.add_byte_products(machine.processor.architecture, total.ref, left.ref, right.ref)
        )
    if machine.processor.architecture == "x86_64":
        return total + Number(total.text, total.text.pair_products(left.ref, right.ref))
    return total + ((left << 16) >> 16) * ((right << 16) >> 16) + (left >> 16) * (right >> 16)
