"""The one op of the ncnn dialect.

Every operand and result of a `Layer` is a *blob*: a leading axis that is ncnn's batch `n`, and then one to four axes,
which ncnn calls w; h, w; c, h, w; or c, d, h, w. ncnn runs a layer once for each sample, and an operand with a batch of
1 serves all samples. Floats are float32. Integers and bools are int32 in the file, and can only be moved.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TypeAlias

from netfold.ir import Op, Shape, Tensor, TensorType

MOST_BLOB_AXES = 4
RENAMING = "Noop"  # gives a blob other names for the same sizes, and is not written
# The numbers of the parameters that hold a blob's sizes, outermost first, by its rank.
SIZE_PARAMETERS = {1: (0,), 2: (1, 0), 3: (2, 1, 0), 4: (2, 11, 1, 0)}
# The letters by which ncnn knows those axes.
AXIS_LETTERS = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
BATCH_PARAMETERS = (12, 13)  # with which Reshape takes the batch as an axis


@dataclass(frozen=True)
class Formula:
    """A list of sizes that ncnn computes as it runs. The writer adds the blobs that it reads them from."""

    sizes: Shape
    template: str = "{}"


# ncnn does not convert between int and float parameters, so 1 and 1.0 are different things.
Parameter: TypeAlias = int | float | str | tuple[int, ...] | tuple[float, ...] | Formula


@dataclass(frozen=True)
class Weight:
    """An array of the .bin file. A `tagged` one, which ncnn reads with `load(size, 0)`, may be stored narrower."""

    tensor: Tensor
    tagged: bool = False


@dataclass(frozen=True)
class Layer(Op):
    """It has no `name`, so that no .nf file can hold it. `parameters` are by ncnn's numbers, ascending.

    An int8 layer has `scales`, which follow its weights in the file.
    """

    foldable = False
    kind: str
    parameters: tuple[tuple[int, Parameter], ...]
    weights: tuple[Weight, ...]
    results: tuple[TensorType, ...]
    scales: tuple[Weight, ...] = field(default=(), kw_only=True)

    @property
    def label(self) -> str:
        return self.kind

    @property
    def moves_batch(self) -> bool:
        return self.kind == "Reshape" and BATCH_PARAMETERS[0] in dict(self.parameters)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def parameter(self, number: int, default: Parameter = 0) -> Parameter:
        return dict(self.parameters).get(number, default)

    def with_parameters(self, changes: dict[int, Parameter], *more_weights: Weight) -> Layer:
        parameters = tuple(sorted((dict(self.parameters) | changes).items()))
        return replace(self, parameters=parameters, weights=self.weights + more_weights)
