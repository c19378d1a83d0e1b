"""Symbolic sizes in ncnn's expression language, which reads the sizes of a layer's blobs: `*(0w,2),1h`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from netfold.exporters.ncnn.builder import FIX_THE_SIZES
from netfold.exporters.ncnn.layer import Formula, Inexpressible
from netfold.exporters.ncnn.rules.blobs import AXIS_LETTERS
from netfold.ir import Dim, Expr, Value, dims

_LONGEST_TEXT = 250
_MOST_BLOBS = 10


class Speller:
    """`blobs` are a layer's operands. It grows by those of the model's `inputs` that a formula must read."""

    def __init__(self, operands: Sequence[Value], inputs: Sequence[Value]) -> None:
        self.blobs, self.inputs = list(operands), inputs

    def spell(self, formula: Formula) -> str:
        text = ",".join(map(self._size, formula.sizes))
        if len(text) > _LONGEST_TEXT or len(self.blobs) > _MOST_BLOBS:
            raise Inexpressible(f"its sizes are too long for ncnn's expressions; {FIX_THE_SIZES}")
        return text

    def _size(self, size: Dim) -> str:
        if isinstance(size, int):
            return str(size)
        return self._from_blobs(size, self.blobs) or self._from_terms(size)

    def _from_blobs(self, size: Expr, candidates: Sequence[Value]) -> str | None:
        """As `a * axis + c` or `axis // a`."""
        for blob in candidates:
            for letter, own in zip("n" + AXIS_LETTERS[blob.rank - 1], blob.shape):
                if isinstance(own, Expr) and (template := _relation(size, own)):
                    if blob not in self.blobs:
                        self.blobs.append(blob)
                    return template.format(f"{self.blobs.index(blob)}{letter}")
        return None

    def _from_terms(self, size: Expr) -> str:
        atom = size.atom
        if isinstance(atom, dims.Symbol):
            found = self._from_blobs(size, self.inputs)
            if found is None:
                raise Inexpressible(f"no blob has the size {size} to read; {FIX_THE_SIZES}")
            return found
        if atom is not None:
            operands = f"{self._size(atom.left)},{self._size(atom.right)}"
            if atom.function != "floordiv":
                return f"{atom.function}({operands})"
            # ncnn's // rounds toward zero.
            exact = min(dims.bounds(atom.left)[0], dims.bounds(atom.right)[0]) >= 0
            return f"//({operands})" if exact else f"floor(/({operands}))"
        terms = []
        for monomial, factor in size.terms.items():
            factors = [self._size(Expr({(part,): 1})) for part in monomial]
            terms.append(_joined("*", factors + [str(factor)] * (factor != 1 or not factors)))
        return _joined("+", terms)


def _joined(operator: str, parts: Sequence[str]) -> str:
    return reduce(lambda left, right: f"{operator}({left},{right})", parts)


def _relation(size: Expr, axis: Expr) -> str | None:
    if size == axis:
        return "{}"
    if isinstance(offset := size - axis, int):
        return f"+({{}},{offset})"
    if isinstance(factor := dims.divide_exactly(size, axis), int):
        return f"*({{}},{factor})"
    if isinstance(divisor := dims.divide_exactly(axis, size), int):
        return f"//({{}},{divisor})"
    return None
