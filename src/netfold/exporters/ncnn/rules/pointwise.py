"""Arithmetic, as UnaryOp and BinaryOp."""

from __future__ import annotations

import math

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.ir import Value
from netfold.ops.constants import scalar_constant, unbroadcast
from netfold.passes.patterns import Constructor, x, y
from netfold.rewrite import Outcome, Rule, decline, rule

Pointwise = Constructor(ops.Pointwise)

# The code of each function, and the code with the operands swapped.
BINARY = {"add": (0, 0), "sub": (1, 7), "mul": (2, 2), "div": (3, 8), "max": (4, 4), "min": (5, 5)}


@rule(Pointwise(x, y).bind("op"))
def binary(b: LayerBuilder, root: Value, op: ops.Pointwise, x: Value, y: Value) -> Outcome:
    if op.function not in BINARY:
        return decline("ncnn has no such function")
    code, swapped = BINARY[op.function]
    for operand, other, chosen in ((x, y, code), (y, x, swapped)):
        number = scalar_constant(other)
        if number is not None and math.isfinite(number):
            return b.map("BinaryOp", operand, {0: chosen, 1: 1, 2: float(number)})
    return b.broadcast(binary_layer(b, code, unbroadcast(x), unbroadcast(y)), root.shape)


def binary_layer(b: LayerBuilder, code: int, left: Value, right: Value) -> Value:
    """Of operands of one rank, whose axes of size 1 ncnn repeats."""
    shape = tuple(size if size != 1 else other for size, other in zip(left.shape, right.shape))
    form = b.form(shape, kinds=[(size == 1, other == 1) for size, other in zip(left.shape, right.shape)])
    blobs = [b.reshape(operand, form.of(operand.shape)) for operand in (left, right)]
    return b.reshape(b.layer("BinaryOp", blobs, form.of(shape), {0: code}), shape)


PATTERNS: tuple[Rule, ...] = ()
RULES = (binary,)
