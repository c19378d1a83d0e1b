"""Triton source as it is written. It holds numbers and generated names only, so no text from a model can reach it.

A kernel calls nothing but Triton's builtins. Its library (`tl.sum`, `tl.zeros`) is tied to the interpreter or to the
compiler when Triton is imported, and its device libraries are missing from the interpreter.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from netfold.ir import Dim, DType, Expr, dtypes

COMBINERS = {"add": "a + b", "larger": "tl.maximum(a, b)", "smaller": "tl.minimum(a, b)"}
_VARIABLE = "carried"


@dataclass(frozen=True)
class Pointer:
    """Its address is a multiple of `alignment` bytes. An `indirect` one is passed as a word that holds the address."""

    dtype: DType
    alignment: int
    indirect: bool = False


@dataclass(frozen=True)
class Signature:
    """Each size is a multiple of its divisor. A `wide` kernel has 64-bit sizes and offsets, and any other 32-bit."""

    pointers: tuple[Pointer, ...]
    divisors: tuple[int, ...]
    wide: bool = False

    @property
    def parameters(self) -> list[tuple[str, str, int]]:
        """The name of each, its type as Triton spells it, and a power of two that divides its value."""
        pointers = [
            (f"pointer{slot}", "*i64", 8) if each.indirect else (f"pointer{slot}", _pointer(each.dtype), each.alignment)
            for slot, each in enumerate(self.pointers)
        ]
        size = "i64" if self.wide else "i32"
        return pointers + [(f"size{place}", size, divisor) for place, divisor in enumerate(self.divisors)]


@dataclass(frozen=True)
class Source:
    """A module that defines the kernel `name`, and how to compile it."""

    name: str
    text: str
    signature: Signature
    warps: int
    stages: int
    fast_math: bool


def stored_type(dtype: DType) -> DType:
    """A bool is a byte in memory. bfloat16 is handled as its bits, since the interpreter cannot compute with it."""
    return dtypes.UINT8 if dtype == dtypes.BOOL else dtypes.INT16 if dtype.name == "bfloat16" else dtype


def _pointer(dtype: DType) -> str:
    stored = stored_type(dtype)
    return f"*{'fp' if stored.kind == 'f' else stored.kind}{8 * stored.itemsize}"


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype == dtypes.BOOL else f"tl.{dtype.name}"


def _operator(symbol: str, neutral: int | None = None, flipped: bool = False) -> Callable[[Block, Operand], Block]:
    def apply(block: Block, other: Operand) -> Block:
        if type(other) is int and other == neutral:
            return block
        left, right = (other, block) if flipped else (block, other)
        return block.code.let(f"{block.code.text(left)} {symbol} {block.code.text(right)}")

    return apply


@dataclass(frozen=True, eq=False)
class Block:
    """A scalar or a tile of rank 2 in the kernel. Each operator on it writes a line."""

    code: Code
    name: str

    def __str__(self) -> str:
        return self.name

    __add__, __radd__ = _operator("+", 0), _operator("+", 0, flipped=True)
    __sub__, __rsub__ = _operator("-", 0), _operator("-", flipped=True)
    __mul__, __rmul__ = _operator("*", 1), _operator("*", 1, flipped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", flipped=True)
    __floordiv__, __mod__ = _operator("//", 1), _operator("%")  # both round toward zero
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    equals, differs = _operator("=="), _operator("!=")

    def call(self, function: str, *others: Operand | str) -> Block:
        arguments = (other if isinstance(other, str) else self.code.text(other) for other in others)
        return self.code.let(f"tl.{function}({', '.join([self.name, *arguments])})")

    def choose(self, chosen: Operand, otherwise: Operand) -> Block:
        return self.call("where", chosen, otherwise)

    def to(self, dtype: DType) -> Block:
        return self.call("cast", type_name(dtype))

    def bits_as(self, dtype: DType) -> Block:
        return self.call("cast", type_name(dtype), "bitcast=True")

    def spread(self, shape: tuple[int, int]) -> Block:
        return self.call("broadcast_to", str(shape))

    def across_columns(self, combiner: str) -> Block:
        return self.call("reduce", 1, combiner, "keep_dims=True")


Operand: TypeAlias = Block | Dim | float


class Code:
    def __init__(self, signature: Signature) -> None:
        self.signature, self.index_type = signature, dtypes.INT64 if signature.wide else dtypes.INT32
        self._parameters = [name for name, _, _ in signature.parameters]
        self._lines: list[str] = []
        self._scopes: list[dict[str, Block]] = [{}]
        self.pointers = [self._pointer(slot, pointer) for slot, pointer in enumerate(signature.pointers)]
        self.program = self.let("tl.program_id(0)").to(self.index_type)

    def _pointer(self, slot: int, pointer: Pointer) -> Block:
        given = Block(self, f"pointer{slot}")
        if not pointer.indirect:
            return given
        typed = given.call("load").call("cast", f"tl.pointer_type({type_name(stored_type(pointer.dtype))})")
        return typed.call("multiple_of", pointer.alignment)

    def text(self, operand: Operand) -> str:
        if isinstance(operand, Expr):
            assert all(symbol.name in self._parameters for symbol in operand.symbols), "the kernel is not generalised"
            return f"({operand})"
        return str(operand)

    def line(self, text: str) -> None:
        self._lines.append("    " * len(self._scopes) + text)

    def let(self, expression: str) -> Block:
        """An expression is written once in each scope, unless it reads a variable."""
        known = next((scope[expression] for scope in self._scopes if expression in scope), None)
        if known is None:
            known = Block(self, f"value{len(self._lines)}")
            self.line(f"{known} = {expression}")
            if _VARIABLE not in expression:
                self._scopes[-1][expression] = known
        return known

    def full(self, number: Dim | float, dtype: DType, shape: tuple[int, int] = (1, 1)) -> Block:
        return self.let(f"tl.full({shape}, {self.text(number)}, {type_name(dtype)})")

    def variable(self, first: Block) -> Block:
        """Every value that is assigned to it must have the type and the shape of the first."""
        variable = Block(self, f"{_VARIABLE}{len(self._lines)}")
        self.assign(variable, first)
        return variable

    def assign(self, variable: Block, value: Block) -> None:
        self.line(f"{variable} = {value}")

    @contextmanager
    def loop(self, count: Dim, step: int, unrolled: bool = False) -> Iterator[Block]:
        """Gives 0, `step` and so on, below `count`."""
        iteration = Block(self, f"iteration{len(self._lines)}")
        self.line(f"for {iteration} in {'tl.static_range' if unrolled else 'range'}(0, {self.text(count)}, {step}):")
        self._scopes.append({})
        yield iteration.to(self.index_type)
        self._scopes.pop()

    def finish(self, family: str, warps: int, stages: int, fast_math: bool) -> Source:
        rest = "\n".join([f"({', '.join(self._parameters)}):", *self._lines, ""])
        name = f"{family}_{hashlib.sha256(repr((rest, self.signature)).encode()).hexdigest()[:20]}"
        combiners = "".join(f"def {each}(a, b):\n    return {meaning}\n\n\n" for each, meaning in COMBINERS.items())
        text = f"import triton.language as tl\n\n\n{combiners}def {name}{rest}"
        return Source(name, text, self.signature, warps, stages, fast_math)
