"""What all kernels have in common: groups of axes, a choice of tiles, and mostly an elementwise epilogue."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netfold.ir import Op
from netfold.lowering.formula import Anchor, Formula, Literal, Load
from netfold.lowering.operands import Operand
from netfold.ops import Cast, Pointwise
from netfold.passes.numbers import is_step
from netfold.targets.gpu.hardware import Hardware
from netfold.targets.gpu.kernels.arithmetic import pointwise
from netfold.targets.gpu.kernels.code import Block, Code, Signature, Source
from netfold.targets.gpu.kernels.numbers import cast, constant, rounded
from netfold.targets.gpu.kernels.spans import Group, Span, load, store


@dataclass(frozen=True)
class Tile:
    """What one program takes on. Each length is a power of two; `stages` iterations have their loads in flight."""

    rows: int
    columns: int
    depth: int = 1
    warps: int = 4
    stages: int = 1


def covering(count: int, most: int, least: int = 1) -> int:
    """The smallest power of two that holds `count`, within the limits."""
    return max(min(1 << max(count - 1, 0).bit_length(), most), least)


@dataclass(frozen=True)
class Kernel(ABC):
    """`counts` are the numbers of places in the groups, once the sizes are known."""

    groups: tuple[Group, ...]

    @abstractmethod
    def tiles(self, counts: Sequence[int], hardware: Hardware) -> list[Tile]:
        """The candidates, the likeliest first. Each must be right for any other counts too."""

    @abstractmethod
    def programs(self, counts: Sequence[int], tile: Tile) -> int:
        """The size of the grid, which has one axis, since the others are short."""

    @abstractmethod
    def generate(self, code: Code, tile: Tile) -> None: ...

    def is_empty(self, counts: Sequence[int]) -> bool:
        """Whether there is nothing to launch, whatever the tile."""
        return self.programs(counts, Tile(1, 1)) == 0

    def source(self, signature: Signature, tile: Tile, fast_math: bool) -> Source:
        code = Code(signature)
        self.generate(code, tile)
        return code.finish(type(self).__name__.lower(), tile.warps, tile.stages, fast_math)


@dataclass(frozen=True)
class Epilogue:
    formula: Formula
    result: Operand
    loads: tuple[Operand, ...]

    def value(self, place: int, spans: Sequence[Span], known: Mapping[int, Block]) -> Block:
        """The term at `place`. `known` must hold any anchor or reduction that it needs."""
        values = dict(known)

        def compute(place: int) -> Block:
            if place not in values:
                values[place] = self._term(place, spans, list(map(compute, self.formula[place].arguments)))
            return values[place]

        return compute(place)

    def _term(self, place: int, spans: Sequence[Span], operands: Sequence[Block]) -> Block:
        term = self.formula[place]
        if isinstance(term.what, Load):
            return load(self.loads[term.what.operand], spans)
        if isinstance(term.what, Literal):
            return constant(spans[0].start.code, term.what.number, term.dtype)
        given = self.formula[term.arguments[-1]].dtype
        assert isinstance(term.what, Op)
        if is_step(term.what):  # otherwise a 16-bit float keeps its float32 value until it is stored
            operands = [rounded(operand, given) for operand in operands]
        if isinstance(term.what, Cast):
            return cast(operands[0], given, term.dtype)
        assert isinstance(term.what, Pointwise)
        return pointwise(term.what.function, given, *operands)

    def write(self, spans: Sequence[Span], known: Mapping[int, Block]) -> None:
        store(self.result, spans, self.value(len(self.formula) - 1, spans, known))

    def write_after(self, anchor: Block, spans: Sequence[Span]) -> None:
        terms = enumerate(self.formula)
        self.write(spans, {place: anchor for place, term in terms if term.what == Anchor()})
