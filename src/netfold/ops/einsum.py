"""Einstein summation, spelt in transposes, sums and matmuls."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from netfold.ir import Dim, Value, dims, dtypes, require
from netfold.ops.builder import GraphBuilder, broadcast_shapes

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Factor:
    """A value with a distinct label for each axis."""

    value: Value
    labels: Sequence[str]

    def summed_to(self, b: GraphBuilder, kept: Collection[str]) -> _Factor:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = b.reduce("sum", self.value, axes, keep_axes=False)
        return _Factor(total, [label for label in self.labels if label in kept])

    def ordered(self, b: GraphBuilder, labels: Sequence[str]) -> Value:
        """Transposed to `labels`, with size 1 for those that it lacks."""
        moved = b.transpose(self.value, (self.labels.index(label) for label in labels if label in self.labels))
        return b.unsqueeze(moved, [axis for axis, label in enumerate(labels) if label not in self.labels])


def einsum(b: GraphBuilder, equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's einsum. Operands are multiplied in pairs, each time the pair with the fewest axes in its product."""
    terms, result = _parse(equation, [operand.rank for operand in operands])
    sizes: dict[str, Dim] = {}
    for term, operand in zip(terms, operands):
        for label, size in zip(term, operand.shape):
            (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
    dtype = operands[0].dtype
    working = dtypes.FLOAT32 if dtypes.is_half(dtype) and len(operands) > 2 else dtype
    factors = [_factor(b, b.cast(operand, working), term, sizes) for operand, term in zip(operands, terms)]

    def needed_beyond(*places: int) -> set[str]:
        return set(result).union(*(factor.labels for place, factor in enumerate(factors) if place not in places))

    def product_rank(pair: tuple[int, int]) -> int:
        return len(needed_beyond(*pair) & {label for place in pair for label in factors[place].labels})

    while len(factors) > 1:
        first, second = min(((left, right) for right in range(len(factors)) for left in range(right)), key=product_rank)
        factors[first] = _product(b, factors[first], factors[second], needed_beyond(first, second), sizes)
        del factors[second]
    return b.cast(factors[0].summed_to(b, result).ordered(b, result), dtype)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. Those of an ellipsis are numbers that count down to 1."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(ranks), f"the equation {equation!r} does not have {len(ranks)} operand(s)")

    def labels(text: str, hidden: int) -> list[str]:
        found = _TERM.fullmatch(text)
        require(found is not None, f"{text!r} is not a term of letters with at most one ellipsis")
        assert found is not None
        return [*found[1], *map(str, range(hidden if found[2] else 0, 0, -1)), *found[3]]

    hidden = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks)]
    terms = list(map(labels, texts, hidden))
    for text, term, rank in zip(texts, terms, ranks):
        require(len(term) == rank, f"the term {text!r} does not fit an operand of rank {rank}")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    result = labels(right, max(hidden))
    known = set(result) <= set().union(*terms)
    require(known and len(set(result)) == len(result), f"the result {right!r} repeats a label or has a new one")
    return terms, result


def _factor(b: GraphBuilder, x: Value, term: Sequence[str], sizes: Mapping[str, Dim]) -> _Factor:
    """Drops the axes along which `x` is broadcast, and takes the diagonal for each repeated label."""
    labels = [label for label, size in zip(term, x.shape) if size != 1 or sizes[label] == 1]
    x = b.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1 and sizes[term[axis]] != 1])
    x = b.assume(x, (sizes[label] for label in labels))
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first, size = labels.index(repeated), sizes[repeated]
        pair = (first, labels.index(repeated, first + 1))
        others = [axis for axis in range(x.rank) if axis not in pair]
        flat = b.reshape(b.transpose(x, (*others, *pair)), (*(x.shape[axis] for axis in others), size * size))
        x, labels = b.gather(flat, b.mul(b.iota(size), size + 1), -1), [*(labels[axis] for axis in others), repeated]
    return _Factor(x, labels)


def _product(b: GraphBuilder, left: _Factor, right: _Factor, kept: set[str], sizes: Mapping[str, Dim]) -> _Factor:
    left, right = left.summed_to(b, kept.union(right.labels)), right.summed_to(b, kept.union(left.labels))
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in side.labels if label not in shared] for side in (left, right))
    labels = [*batch, *rows, *columns]
    if not inner:
        return _Factor(b.mul(left.ordered(b, labels), right.ordered(b, labels)), labels)

    def matrices(side: _Factor, *groups: list[str]) -> Value:
        merged = (dims.product(sizes[label] for label in group) for group in groups)
        return b.reshape(side.ordered(b, [*batch, *groups[0], *groups[1]]), (*map(sizes.__getitem__, batch), *merged))

    product = b.matmul(matrices(left, rows, inner), matrices(right, inner, columns))
    return _Factor(b.reshape(product, (sizes[label] for label in labels)), labels)
