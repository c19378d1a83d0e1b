"""Symbolic sizes in ncnn's expression language, which reads the sizes of a layer's blobs: `*(0w,2),1h`."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.exporters.ncnn.builder import FIX_THE_SIZES
from netfold.exporters.ncnn.layer import AXIS_LETTERS, BATCH_PARAMETERS, Formula, Layer, Parameter
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Dim, Expr, Node, TensorType, Value, dims

_LONGEST_TEXT = 250
_MOST_BLOBS = 10


class Rulers:
    """The blobs from which a layer can read the sizes of the model's inputs."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self.inputs = inputs
        self.added: dict[tuple[Value, Dim], Node] = {}

    def without_batch(self, blob: Value, size: Dim) -> Value:
        """A copy of an input that has `size` as its width, and no batch."""
        if (blob, size) not in self.added:
            parameters: dict[int, Parameter] = {6: Formula((size, -1, 1)), **dict.fromkeys(BATCH_PARAMETERS, 0)}
            types = (TensorType(blob.dtype, (1, blob.type.size // size, size)),)
            self.added[blob, size] = Node(
                Layer("Reshape", tuple(parameters.items()), (), types), [blob], types, "ruler"
            )
        return self.added[blob, size].output


class Speller:
    """`blobs` are a layer's operands, and then those that its formulas must read.

    A layer that runs once for each sample sees no batch, and would run for each sample of a blob that it only measures.
    """

    def __init__(self, node: Node, rulers: Rulers) -> None:
        self.blobs, self.rulers = list(node.inputs), rulers
        self.sees_batch = isinstance(node.op, Layer) and node.op.moves_batch

    def spell(self, formula: Formula) -> str:
        text = formula.template.format(",".join(map(self._size, formula.sizes)))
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
                    if self.sees_batch or (letter != "n" and blob.shape[0] in (1, self.blobs[0].shape[0])):
                        return template.format(self._reference(blob, letter))
                    if blob in self.rulers.inputs:
                        return template.format(self._reference(self.rulers.without_batch(blob, own), "w"))
        return None

    def _reference(self, blob: Value, letter: str) -> str:
        if blob not in self.blobs:
            self.blobs.append(blob)
        return f"{self.blobs.index(blob)}{letter}"

    def _from_terms(self, size: Expr) -> str:
        atom = size.atom
        if isinstance(atom, dims.Symbol):
            found = self._from_blobs(size, self.rulers.inputs)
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
        add, multiply = "+({},{})".format, "*({},{})".format
        return dims.compute(size, str, lambda part: self._size(Expr({(part,): 1})), add, multiply)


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
