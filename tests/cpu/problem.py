"""A random graph under construction, with what it takes to feed it at several sizes."""

import math
from random import Random

import numpy as np

from netfold import ops
from netfold.ir import dims, symbol

RUNS = 3
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
ACTIVATIONS = (
    *map(ops.Activation, ("relu", "gelu", "gelu_tanh", "silu", "hard_swish", "softplus", "mish")),
    ops.Activation("clip", (-0.5, 1.5)),
    ops.Activation("leaky_relu", (0.1,)),
    ops.Activation("elu", (1.2,)),
    ops.Activation("hard_sigmoid", (0.2, 0.5)),
    *map(ops.Pointwise, ("sigmoid", "tanh", "erf", "neg", "abs")),
)


class Problem:
    """A `symbolic` problem leaves sizes free. A `large` one has enough work to be split between threads."""

    def __init__(self, seed, symbolic, large):
        self.random, self.symbolic, self.large = Random(seed), symbolic, large
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.b = ops.GraphBuilder()
        self.bindings = [{} for _ in range(RUNS)]
        self._fillers = {}

    def chance(self, probability):
        return self.random.random() < probability

    def size(self, low, high):
        """An int, or a symbol with a value for each run. The last run takes the lowest."""
        if not (self.symbolic and self.chance(0.8)):
            return self.random.randint(low, high)
        name = f"size{len(self.bindings[0])}"
        for binding in self.bindings:
            binding[name] = low if binding is self.bindings[-1] else self.random.randint(low, high)
        return symbol(name)

    def least(self, size):
        return min(dims.evaluate(size, binding) for binding in self.bindings)

    def channels(self):
        """Counts on either side of the vector widths."""
        return self.random.choice((31, 32, 48, 64, 67, 96) if self.large else (1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 33))

    def shape(self, lowest=1):
        """One to four sizes, of which the last may be free only in a small problem."""
        if self.large:
            return self.size(2, 3), self.channels(), self.size(20, 40), self.random.randint(33, 70)
        outer = (self.size(lowest, 6) for _ in range(self.random.randint(0, 3)))
        return *outer, (self.size(lowest, 40) if self.chance(0.5) else self.channels())

    def values(self, shape, dtype, scale=1.0):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.numbers.normal(0, scale, shape), dtype)
        return np.asarray(self.numbers.integers(*((0, 2) if dtype == "bool" else (-100, 100)), shape)).astype(dtype)

    def input(self, shape, dtype="float32", scale=1.0, fill=None):
        """`fill(shape, binding)` gives the feed, where plain random values will not do."""
        value = self.b.input(f"input{len(self._fillers)}", dtype, shape)
        self._fillers[value] = fill or (lambda shape, binding: self.values(shape, dtype, scale))
        return value

    def operand(self, shape, dtype="float32", scale=1.0, constant=0.5):
        """A constant, with that probability where its shape allows, and else an input."""
        if dims.static(shape) is not None and self.chance(constant):
            return self.b.constant(self.values(shape, dtype, scale))
        return self.input(shape, dtype, scale)

    def weights(self, shape, terms):
        """Scaled so that a sum of `terms` products stays near 1, where activations bend."""
        return self.operand(shape, scale=1 / math.sqrt(terms), constant=0.75)

    def broadcast_operand(self, x):
        """Something to combine with `x`: a residual, a bias along one axis, a scalar, or any mixture."""
        along = self.random.choice([1, x.rank - 1])
        keeps = self.random.choice([lambda axis: True, lambda axis: axis == along, lambda axis: self.chance(0.4)])
        return self.operand([size if keeps(axis) else 1 for axis, size in enumerate(x.shape)], x.dtype.name)

    def epilogue(self, x):
        """Up to three continuous pointwise ops, so that rounding in `x` is never magnified into a jump."""
        earlier = [x]
        for _ in range(self.random.randint(0, 3)):
            if x.dtype.kind == "f" and self.chance(0.4):
                x = self.b.emit(self.random.choice(ACTIVATIONS), x)
            else:
                reuse = len(earlier) > 1 and self.chance(0.3)
                operands = [x, self.random.choice(earlier[:-1]) if reuse else self.broadcast_operand(x)]
                self.random.shuffle(operands)
                functions = ["and", "or", "xor"] if x.dtype == bool else ["add", "add", "sub", "mul", "max", "min"]
                x = self.b.pointwise(self.random.choice(functions), *operands)
            earlier.append(x)
        return x

    def finish(self, results):
        """The graph, and its feeds for each run."""
        graph = self.b.finish({f"output{index}": value for index, value in enumerate(results)})
        runs = [
            {
                value.name: fill(tuple(dims.evaluate(size, binding) for size in value.shape), binding)
                for value, fill in self._fillers.items()
            }
            for binding in self.bindings[: RUNS if self.symbolic else 2]
        ]
        return graph, runs
