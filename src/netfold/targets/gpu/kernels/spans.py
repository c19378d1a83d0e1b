"""From a program's number to addresses. A kernel's axes form groups, and a span is a run of one group's flat index."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from netfold.ir import Dim, Shape, dims
from netfold.lowering.operands import Operand
from netfold.targets.gpu.kernels.code import Block, Code
from netfold.targets.gpu.kernels.numbers import from_memory, to_memory

Direction = Literal["rows", "columns"]


@dataclass(frozen=True)
class Group:
    """The axes from `first` on that have these sizes, outermost first."""

    first: int
    sizes: Shape

    @property
    def axes(self) -> range:
        return range(self.first, self.first + len(self.sizes))

    @property
    def count(self) -> Dim:
        return dims.product(self.sizes)

    def moves(self, operand: Operand) -> bool:
        return any(map(operand.varies_along, self.axes))


class Span:
    """`length` places of a group from `start`, which is a multiple of `length` and lies inside the group."""

    def __init__(self, group: Group, start: Block, length: int = 1, direction: Direction = "rows") -> None:
        self.group, self.start, self.length, self.direction = group, start, length, direction
        self._lanes: Block | int = 0
        if length > 1:
            lanes = f"tl.arange(0, {length})[{':, None' if direction == 'rows' else 'None, :'}]"
            self._lanes = start.code.let(lanes).to(start.code.index_type)
        self.index = start + self._lanes
        is_whole = math.prod(size for size in group.sizes if isinstance(size, int)) % length == 0
        self.mask = None if is_whole else self.index < group.count

    def _fills(self, size: Dim) -> bool:
        return isinstance(size, int) and size % self.length == 0

    def _coordinate(self, inner: Dim, size: Dim, is_outermost: bool) -> Block:
        """index // inner % size, as a scalar or a plain range wherever the span cannot cross that axis's end."""
        if inner == 1 and self._fills(size) and not is_outermost:
            # start % size, as a product, since Triton loses sight of the alignment of a scalar's remainder.
            return self.start // self.length % (size // self.length) * self.length + self._lanes
        quotient = (self.start if self._fills(inner) else self.index) // inner
        return quotient if is_outermost else quotient % size

    def offset(self, strides: Shape) -> Block | int:
        """Axes that these strides walk as one share a coordinate, so a dense operand needs no division."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.group.sizes, strides[self.group.first :]):
            if runs and runs[-1][1] == stride * size:
                size *= runs.pop()[0]
            runs.append((size, stride))
        total: Block | int = 0
        for place, (size, stride) in enumerate(runs):
            if stride != 0:
                inner = dims.product(later for later, _ in runs[place + 1 :])
                total = self._coordinate(inner, size, place == 0) * stride + total
        return total


def program_spans(code: Code, *parts: tuple[Group, int, Direction]) -> list[Span]:
    """This program's span of each group. Neighbouring programs differ in the last."""
    spans, rest = [], code.program
    for place, (group, length, direction) in reversed(list(enumerate(parts))):
        count, own = group.count, rest
        if place:
            steps = -(-count // length) if isinstance(count, int) else code.let(code.text(count + length - 1)) // length
            own, rest = rest % steps, rest // steps
        spans.append(Span(group, own * length, length, direction))
    return spans[::-1]


def tile_shape(spans: Iterable[Span]) -> tuple[int, int]:
    lengths = {span.direction: span.length for span in spans if span.length > 1}
    return lengths.get("rows", 1), lengths.get("columns", 1)


def all_of(masks: Iterable[Block | None]) -> Block | None:
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(operator.and_, given) if given else None


def _address(operand: Operand, spans: Sequence[Span]) -> Block:
    code = spans[0].start.code
    address = code.pointers[operand.slot]
    for span in spans:
        address += span.offset(operand.strides)
    for indices, stride in operand.lookups:
        address += load(indices, spans).to(code.index_type) * stride
    return address


def _read(address: Block, mask: Block | None) -> Block:
    return address.call("load") if mask is None else address.call("load", mask, 0)


def load(operand: Operand, spans: Sequence[Span]) -> Block:
    """A tile that has size 1 in any direction along which the operand stays the same."""
    moving = [span for span in spans if span.group.moves(operand)]
    value = _read(_address(operand, spans), all_of(span.mask for span in moving))
    return from_memory(value.spread(tile_shape(moving)), operand.dtype)


def load_whole(operand: Operand, spans: Sequence[Span], inside: Block | None = None) -> Block:
    """The whole tile as it is stored, with zeros past the end of any span, and where `inside` is false."""
    return _read(_address(operand, spans).spread(tile_shape(spans)), all_of([*(span.mask for span in spans), inside]))


def store(operand: Operand, spans: Sequence[Span], value: Block) -> None:
    shape, mask = tile_shape(spans), all_of(span.mask for span in spans)
    address, stored = _address(operand, spans).spread(shape), to_memory(value, operand.dtype).spread(shape)
    value.code.line(f"tl.store({address}, {stored}, {mask})")


@dataclass(frozen=True)
class Bound:
    """A window's cell counts where its place, a sum of coordinates times `strides`, is from `low` to below `high`."""

    strides: Shape
    low: Dim
    high: Dim

    def holds(self, spans: Sequence[Span]) -> Block:
        code = spans[0].start.code
        place = code.full(0, code.index_type)
        for span in spans:
            place += span.offset(self.strides)
        return (place >= self.low) & (place < self.high)
