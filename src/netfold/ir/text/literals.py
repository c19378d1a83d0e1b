"""Reads the sizes, types and tensors of the text form."""

from __future__ import annotations

import base64
from collections.abc import Sequence

import numpy as np

from netfold.ir import dims
from netfold.ir.dims import Dim, Expr
from netfold.ir.dtypes import Array, DType, stored_array
from netfold.ir.text.tokens import Tokens
from netfold.ir.types import TensorType

_WIDEST_FACTOR = 256  # bits; a guard may multiply a few 64-bit numbers


class Literals:
    def __init__(self, tokens: Tokens, weights: Sequence[Array]) -> None:
        self._tokens, self._weights = tokens, weights
        self._symbols: dict[str, Expr] = {}

    def declare_symbol(self) -> None:
        """Reads `$name: low .. high`."""
        tokens = self._tokens
        name = tokens.symbol_name()
        if name in self._symbols:
            raise tokens.error(f"the symbol {name!r} is declared twice")
        tokens.expect(":")
        low = tokens.integer()
        tokens.expect("..")
        high = tokens.integer()
        if low > high:
            raise tokens.error(f"the symbol {name!r} has an empty range")
        self._symbols[name] = dims.symbol(name, low, high)

    def size(self) -> Dim:
        total = self._product()
        while self._tokens.peek().text in ("+", "-"):
            self._tokens.accept("+")  # a minus sign is read as part of the next factor
            total = total + self._product()
        return total

    def _product(self) -> Dim:
        product = self._factor()
        while self._tokens.accept("*"):
            product = product * self._factor()
            if any(factor.bit_length() > _WIDEST_FACTOR for factor in dims.terms_of(product).values()):
                raise self._tokens.error(f"a size has a factor of more than {_WIDEST_FACTOR} bits")
        return product

    def _factor(self) -> Dim:
        tokens = self._tokens
        if tokens.accept("-"):
            return -self._factor()
        if tokens.peek().kind == "symbol":
            name = tokens.symbol_name()
            if name not in self._symbols:
                raise tokens.error(f"the symbol {name!r} is not declared")
            return self._symbols[name]
        if tokens.peek().text in dims.CALLS:
            function = tokens.take("word", "a function")
            arguments = tokens.listed("(", self.size, ")")
            if len(arguments) != 2:
                raise tokens.error(f"{function} takes two sizes")
            return dims.CALLS[function](*arguments)
        return int(tokens.take("integer", "a size"))

    def number(self) -> float:
        tokens = self._tokens
        if tokens.peek().text in ("true", "false"):
            return tokens.take("word", "a truth value") == "true"
        return float(tokens.take("float", "a number")) if tokens.peek().kind == "float" else tokens.integer()

    def dtype(self) -> DType:
        name = self._tokens.take("word", "an element type")
        if name not in np.sctypeDict:
            import ml_dtypes  # noqa: F401  (it adds bfloat16 and its kin to NumPy, and is slow to import)
        if name not in np.sctypeDict or np.dtype(name).name != name or np.dtype(name).kind in "OSUMm" or name == "void":
            raise self._tokens.error(f"{name!r} is not an element type")
        return np.dtype(name)

    def type(self) -> TensorType:
        dtype, tokens = self.dtype(), self._tokens
        if tokens.peek(1).text != "..":
            return TensorType(dtype, tuple(tokens.listed("[", self.size, "]")))
        for mark in ("[", "..", "]"):
            tokens.expect(mark)
        return TensorType.unranked(dtype)

    def array(self) -> Array:
        tokens, type = self._tokens, self.type()
        shape = dims.static(type.shape) if type.ranked else None
        if shape is None or min(shape, default=0) < 0:
            raise tokens.error(f"a tensor cannot have the type {type}")
        if tokens.accept("@"):
            return self._weight(tokens.integer(), type)
        try:
            if tokens.peek().kind == "string":
                data = base64.b64decode(tokens.string(), validate=True)
                return stored_array(data, type.dtype).reshape(shape)
            return np.array(tokens.listed("[", self.number, "]"), type.dtype).reshape(shape)
        except (ValueError, OverflowError) as error:
            raise tokens.error(f"the elements do not make a {type} ({error})") from None

    def _weight(self, index: int, type: TensorType) -> Array:
        if not 0 <= index < len(self._weights):
            mend = "pass the `weights` that format_graph filled, or print with inline_weights=True"
            raise self._tokens.error(f"the weight @{index} is not in the text: {mend}")
        array = self._weights[index]
        if (given := TensorType(array.dtype, array.shape)) != type:
            raise self._tokens.error(f"the weight @{index} should be {type}, but is {given}")
        return array
