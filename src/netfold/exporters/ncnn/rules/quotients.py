"""Rounded quotients and remainders, which are refused.

ncnn divides by multiplying with an approximate reciprocal. So 1 / 1 may be just under 1, and its floor 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Op, TensorType, Value, dtypes
from netfold.ops.constants import scalar_constant
from netfold.passes.patterns import Div, pointwise, x, y
from netfold.rewrite import Apply, Outcome, decline, rule


@dataclass(frozen=True)
class _RoundedQuotient(Op):
    """Keeps the division and the rounding from being lowered one by one."""

    foldable = False
    function: str

    @property
    def label(self) -> str:
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]


_quotient = Div(x, y).shared()


@rule((pointwise("floor")(_quotient) | pointwise("ceil")(_quotient) | pointwise("trunc")(_quotient)).bind("op"))
def rounded_quotient(b: LayerBuilder, op: Op, x: Value, y: Value) -> Outcome:
    divisor = scalar_constant(y)
    if divisor is not None and abs(math.frexp(divisor)[0]) == 0.5:
        return decline("the reciprocal of a power of two is exact")
    return b.emit(_RoundedQuotient(op.label), x, y)


@rule(Apply(_RoundedQuotient) | pointwise("mod")() | pointwise("rem")(), priority=-3)
def refuse_whole_quotient(b: LayerBuilder, root: Value) -> Outcome:
    if not dtypes.is_float(root.dtype):
        return decline("it is no division of floats")
    raise Inexpressible("ncnn's division is approximate, so a whole quotient may be off by one")


PATTERNS = (rounded_quotient,)
RULES = (refuse_whole_quotient,)
