"""Symbolic sizes as int64 tensors, computed from the shapes of the values that bind them."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import Any, Protocol

from netfold.errors import UnsupportedError
from netfold.ir import Dim, DType, Expr, Shape, dims, dtypes
from netfold.ir.dims import Atom, Call, Symbol

_FIRST_SHAPE_RANGE = 15


class _Writer(Protocol):
    opset: int

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str: ...

    def constant(self, elements: Any, dtype: DType) -> str: ...


class SizeTensors:
    """Each size is computed once, as a vector of one element, and a nested graph shares those around it."""

    def __init__(self, writer: _Writer, outer: SizeTensors | None) -> None:
        self._writer = writer
        self._made: ChainMap[Hashable, str] = outer._made.new_child() if outer else ChainMap()

    def bind_shape(self, tensor: str, shape: Shape | None) -> None:
        """Takes the symbols of `shape` that are not yet bound from the shape of `tensor`."""
        for axis, size in enumerate(shape or ()):
            if (symbol := dims.as_symbol(size)) and not self.is_bound([symbol]):
                self.bind(symbol, self.of_axis(tensor, axis))

    def bind(self, symbol: Symbol, tensor: str) -> None:
        self._made[symbol] = tensor

    def is_bound(self, symbols: Iterable[Symbol]) -> bool:
        return all(symbol in self._made for symbol in symbols)

    def of_axis(self, tensor: str, axis: int) -> str:
        if self._writer.opset >= _FIRST_SHAPE_RANGE:
            return self.node("Shape", tensor, start=axis, end=axis + 1)
        return self.node("Gather", self.node("Shape", tensor), self.one(axis))

    def vector(self, sizes: Iterable[Dim]) -> str:
        parts: list[str] = []
        for symbolic, run in itertools.groupby(sizes, lambda size: isinstance(size, Expr)):
            elements = list(run)
            parts += map(self.one, elements) if symbolic else [self._writer.constant(elements, dtypes.INT64)]
        if not parts:
            return self._writer.constant([], dtypes.INT64)
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def scalar(self, size: Dim) -> str:
        return (
            self.node("Squeeze", self.one(size))
            if isinstance(size, Expr)
            else self._writer.constant(size, dtypes.INT64)
        )

    def one(self, size: Dim) -> str:
        if not isinstance(size, Expr):
            return self._writer.constant([size], dtypes.INT64)
        return self._once(size, lambda: self._sum(size))

    def node(self, op_type: str, *inputs: str, **attributes: int) -> str:
        key = (op_type, inputs, *attributes.items())
        return self._once(key, lambda: self._writer.node(op_type, *inputs, origin="size", **attributes))

    def _once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _sum(self, size: Expr) -> str:
        total = ""
        for monomial, factor in sorted(size.terms.items(), key=lambda term: term[1] < 0):
            scale = abs(factor) if total else factor
            factors = [*map(self._atom, monomial), *([self.one(scale)] if scale != 1 or not monomial else [])]
            term = reduce(lambda left, right: self.node("Mul", left, right), factors)
            total = self.node("Add" if factor > 0 else "Sub", total, term) if total else term
        return total

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Call):
            if atom.function == "floordiv":
                return self._floor_divide(atom.left, atom.right)
            return self.node(atom.function.title(), self.one(atom.left), self.one(atom.right))
        if atom not in self._made:
            raise UnsupportedError(f"the size {atom.text} is no size of any tensor, so ONNX cannot compute it")
        return self._made[atom]

    def _floor_divide(self, size: Dim, divisor: Dim) -> str:
        """ONNX's Div rounds toward zero and must not meet a zero, whereas here `size // 0` is 0."""
        top, bottom = self.one(size), self.one(divisor)
        if not dims.provably_different(divisor, 0):
            is_zero = self.node("Equal", bottom, self.one(0))
            top, bottom = self.node("Where", is_zero, bottom, top), self.node("Where", is_zero, self.one(1), bottom)
        if not (dims.provably_at_most(0, size) and dims.provably_at_most(0, divisor)):
            top = self.node("Sub", top, self.node("Mod", top, bottom))
        return self.node("Div", top, bottom)
