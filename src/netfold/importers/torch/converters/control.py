"""torch.cond and while_loop. Decomposing inlines the wrappers of no_grad and autocast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netfold.importers.capturing import OuterValues, finish, joined
from netfold.importers.torch.conditions import Condition
from netfold.importers.torch.converters.sizes import as_value, read_integer
from netfold.importers.torch.table import Call, converts
from netfold.importers.torch.translation import Body
from netfold.ir import Value, dtypes
from netfold.ops import GraphBuilder, Loop
from netfold.ops.constants import scalar_constant


def _flag(b: GraphBuilder, truth: Any) -> Value:
    return b.cast(b.reshape(as_value(b, truth), ()), dtypes.BOOL)


def _outer_values(items: Sequence[Any]) -> OuterValues:
    return OuterValues(item for item in items if isinstance(item, Value))


def _passed(outer: OuterValues, inner: GraphBuilder, items: Sequence[Any]) -> list[Any]:
    inside = outer.pass_into(inner)
    return [inside(item) if isinstance(item, Value) else item for item in items]


def _as_recorded(b: GraphBuilder, call: Call, values: Sequence[Value]) -> list[Any]:
    """Python integers cross the border of a graph as tensors."""
    return [read_integer(b, value) if dtype is None else value for value, dtype in zip(values, call.dtypes)]


@converts("higher_order.cond")
def branch(b: GraphBuilder, call: Call, truth: Any, then: Body, otherwise: Body, operands: list[Any]) -> list[Any]:
    flag = _flag(b, truth)
    known = truth.decide() if isinstance(truth, Condition) else scalar_constant(flag)
    if known is not None:
        return (then if known else otherwise)(b, operands)
    outer, outer_symbols, first, second = _outer_values(operands), set(b.symbol_names), b.nested(), b.nested()
    chosen = [as_value(first, item) for item in then(first, _passed(outer, first, operands))]
    others = [as_value(second, item) for item in otherwise(second, _passed(outer, second, operands))]
    op = joined(first, chosen, second, others, outer_symbols)
    return _as_recorded(b, call, b.emit_all(op, flag, *outer.operands))


@converts("higher_order.while_loop")
def loop(b: GraphBuilder, call: Call, test: Body, turn: Body, carried: list[Any], fixed: list[Any]) -> list[Any]:
    """PyTorch tests before each turn, and a `Loop` before the first turn and at the end of each."""
    starts = [as_value(b, item) for item in carried]
    outer, inner = _outer_values(fixed), b.nested()
    inner.input("index", dtypes.INT64, ())
    inputs = [inner.input(f"carried{place}", start.dtype, start.shape) for place, start in enumerate(starts)]
    passed = _passed(outer, inner, fixed)
    given = turn(inner, [*_as_recorded(inner, call, inputs), *passed])
    ends = [inner.assume(as_value(inner, item), start.shape) for item, start in zip(given, starts)]
    body = finish(inner, [_flag(inner, *test(inner, [*given, *passed])), *ends])
    count, flag = b.constant(np.iinfo(np.int64).max, dtypes.INT64), _flag(b, *test(b, [*carried, *fixed]))
    op = Loop(body, len(starts), tuple(start.type for start in starts))
    return _as_recorded(b, call, b.emit_all(op, count, flag, *starts, *outer.operands))
