"""Symbolic sizes as int32 tensors, computed from the shapes of the tensors that bind them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import partial

from netfold.exporters.refusal import Inexpressible
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.rules.movement import reshaped
from netfold.exporters.tflite.rules.pointwise import plain_cast
from netfold.ir import Dim, Expr, Value, dims, dtypes
from netfold.ir.dims import Atom, Call, Symbol

_FAR = 2**30  # stands for any number beyond it, such as the end of an open slice, and leaves room for sums


def shape_of(b: BuiltinBuilder, x: Value) -> Value:
    return b.builtin("SHAPE", [x], [x.rank], dtypes.INT32, outType=dtypes.INT32)


class SizeTensors:
    """Each size is a vector of one element. The builder shares what is asked for twice."""

    def __init__(self, b: BuiltinBuilder) -> None:
        self.b = b
        self.bound: dict[Symbol, Callable[[], Value]] = {}

    def bind_shape(self, x: Value) -> None:
        """Takes each symbol that is not yet bound from a size of `x` that is that symbol plus a number."""
        for axis, size in enumerate(x.shape):
            offset = dims.terms_of(size).get((), 0)
            if symbol := dims.as_symbol(size - offset):
                self.bound.setdefault(symbol, partial(self._of_axis, x, axis, offset))

    def bind_axis(self, x: Value, axis: int, symbol: Symbol) -> None:
        self.bound[symbol] = partial(self._of_axis, x, axis, 0)

    def bind_elements(self, x: Value, symbols: Iterable[Symbol]) -> None:
        for place, symbol in enumerate(symbols):
            self.bound[symbol] = partial(self._element, x, place)

    def vector(self, sizes: tuple[Dim, ...]) -> Value:
        parts: list[Value] = []
        for symbolic, run in itertools.groupby(sizes, lambda size: isinstance(size, Expr)):
            elements = list(run)
            parts += map(self.one, elements) if symbolic else [self.b.integers(elements)]
        return parts[0] if len(parts) == 1 else self.b.builtin("CONCATENATION", parts, [len(sizes)], axis=0)

    def one(self, size: Dim) -> Value:
        return dims.compute(size, self._number, self._atom, partial(self._apply, "ADD"), partial(self._apply, "MUL"))

    def _number(self, number: int) -> Value:
        if abs(number) > _FAR:
            raise Inexpressible(f"a size is computed from {number}, which may overflow int32; --shape mends that")
        return self.b.integers([number])

    def _apply(self, kind: str, left: Value, right: Value) -> Value:
        return self.b.builtin(kind, [left, right], [1])

    def _element(self, x: Value, place: int) -> Value:
        if x.dtype == dtypes.INT64:
            for kind, limit in (("MINIMUM", _FAR), ("MAXIMUM", -_FAR)):
                x = self.b.builtin(kind, [x, self.b.constant(limit, x.dtype)], x.shape)
        x = x if x.dtype == dtypes.INT32 else plain_cast(self.b, x, dtypes.INT32)
        x = x if x.rank == 1 else reshaped(self.b, x, [x.type.size])
        return self.b.builtin("STRIDED_SLICE", [x, *map(self.one, (place, place + 1, 1))], [1])

    def _of_axis(self, x: Value, axis: int, offset: int) -> Value:
        size = self._element(shape_of(self.b, x), axis)
        return self._apply("SUB", size, self.one(offset)) if offset else size

    def _atom(self, atom: Atom) -> Value:
        if not isinstance(atom, Call):
            if atom not in self.bound:
                raise Inexpressible(
                    f"the size {atom.text} is no size of any tensor; fixed sizes (--shape) may mend that"
                )
            return self.bound[atom]()
        left, right = self.one(atom.left), self.one(atom.right)
        if atom.function != "floordiv":
            return self._extreme(atom.function, left, right)
        if dims.provably_different(atom.right, 0):
            return self._apply("FLOOR_DIV", left, right)
        is_zero = self._flag("EQUAL", right, self.one(0))  # the kernel fails then, whereas size // 0 is 0
        quotient = self._apply("FLOOR_DIV", left, self._apply("ADD", right, is_zero))
        return self._apply("MUL", quotient, self._apply("SUB", self.one(1), is_zero))

    def _flag(self, kind: str, left: Value, right: Value) -> Value:
        return plain_cast(self.b, self.b.builtin(kind, [left, right], [1], dtypes.BOOL), dtypes.INT32)

    def _extreme(self, function: str, left: Value, right: Value) -> Value:
        kind = f"{function.upper()}IMUM"
        if self.b.has(kind, dtypes.INT32):
            return self._apply(kind, left, right)
        right_wins = self._flag("LESS", *((left, right) if function == "max" else (right, left)))
        return self._apply("ADD", left, self._apply("MUL", right_wins, self._apply("SUB", right, left)))
