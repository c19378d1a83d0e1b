"""Random numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from netfold.ir import Array, DType, Guard, Op, Shape, TensorType, dims, dtypes, require
from netfold.ops.control import LOOP_ITERATIONS

Distribution: TypeAlias = Literal["uniform", "normal"]


@dataclass(frozen=True)
class Random(Op):
    """Uniform numbers in [0, 1), or standard normal ones, as float32 or float64.

    Without a seed they are fresh each time. With one they depend only on it and on the iterations of the loops around
    the node, so every run gives the same, on any target.
    """

    name = "random"
    has_effects = True
    distribution: Distribution
    shape: Shape
    dtype: DType = dtypes.FLOAT32
    seed: float | None = None

    @property
    def label(self) -> str:
        return f"random_{self.distribution}"

    def infer(self, *operands: TensorType) -> TensorType:
        require(not operands, "it takes no operands")
        require(self.distribution in get_args(Distribution), "there is no such distribution")
        require(self.dtype in (dtypes.FLOAT32, dtypes.FLOAT64), "it draws float32 or float64")
        return TensorType(self.dtype, self.shape)

    def guards(self, *operands: TensorType) -> list[Guard]:
        return [Guard(0, "<=", size, "a size cannot be negative") for size in self.shape]

    def evaluate(self, *operands: Array) -> Array:
        entropy = None if self.seed is None else int(np.float64(self.seed).view(np.uint64))
        generator = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=LOOP_ITERATIONS.get()))
        shape = tuple(dims.evaluate(size, {}) for size in self.shape)
        if self.distribution == "uniform":
            return generator.random(shape, self.dtype)
        return generator.standard_normal(shape, self.dtype)
