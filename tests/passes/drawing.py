"""Seeded random graphs, and comparing them before and after the passes."""

from collections import Counter

import numpy as np

from netfold import ops
from netfold.ir import dims, symbol
from netfold.ir.interpreter import interpret
from netfold.ir.verifier import verify_graph
from netfold.passes import optimise
from netfold.rewrite import Trace

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0])


class Draw(ops.GraphBuilder):
    """A builder that draws its own sizes and data. Odd seeds have symbolic sizes, and every third special values."""

    def __init__(self, seed):
        super().__init__()
        self.seed, self.random = seed, np.random.default_rng(seed)
        self.bound, self.arrays = {}, []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, low=2, high=5):
        drawn = int(self.random.integers(low, high + 1))
        if self.seed % 2 == 0:
            return drawn
        name = f"n{len(self.bound)}"
        self.bound[name] = drawn
        return symbol(name, low)

    def fed(self, array, shape=None):
        self.arrays.append(array)
        return self.input(f"x{len(self.arrays)}", array.dtype, array.shape if shape is None else shape)

    def x(self, *shape, dtype=np.float32):
        shape = shape or (self.size(), 6)
        sizes = [dims.evaluate(size, self.bound) for size in shape]
        if np.dtype(dtype).kind != "f":
            return self.fed(self.random.integers(-300, 300, sizes).astype(dtype), shape)
        array = (2 * self.random.standard_normal(sizes)).astype(dtype)
        if self.seed % 3 == 0 and array.size:
            array.flat[self.random.integers(0, array.size, len(SPECIAL))] = SPECIAL
        return self.fed(array, shape)

    def weights(self, *shape):
        return self.constant(self.random.standard_normal(shape), np.float32)

    def call(self, function, x, *parameters):
        """An activation or a pointwise function of one operand."""
        if function in ops.activations.ACTIVATIONS:
            return self.emit(ops.Activation(function, parameters), x)
        return self.pointwise(function, x)

    def conv(self, x, weights, groups=1, op=ops.Conv, padding=((0, 0), (0, 0))):
        return self.emit(op((1, 1), (1, 1), padding, groups), x, weights)

    def pool(self, kind, x, window=(3, 3)):
        none = ((0, 0), (0, 0))
        return self.emit(ops.Pool((1, 1), (1, 1), none, kind, window, none), x)

    def bracketed(self, function, *terms):
        """The terms joined in a random order, with random brackets. At least one of any two must be a value."""
        terms = [terms[index] for index in self.random.permutation(len(terms))]
        while len(terms) > 1:
            at = int(self.random.integers(len(terms) - 1))
            terms[at : at + 2] = [self.pointwise(function, *terms[at : at + 2])]
        return terms[0]

    def graph(self, results):
        results = results if isinstance(results, tuple) else (results,)
        return self.finish({f"y{index}": value for index, value in enumerate(results)})

    def check(self, results):
        """Optimises, asserts that the results are unchanged, and gives the new graph and what fired."""
        graph, trace = self.graph(results), Trace()
        optimised = optimise(graph, trace)
        verify_graph(optimised)
        assert all(guard.holds(self.bound) for guard in optimised.guards)
        for found, expected in zip(*(interpret(each, self.arrays, self.bound) for each in (optimised, graph))):
            assert_same(found, expected)
        return optimised, trace.fired


def assert_same(found, expected):
    """Equal but for the rounding of floats, down to the sign of a zero."""
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, strict=True)
        return
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)
    zeros = (found == 0) & (expected == 0)
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


def labels(graph):
    """How often each op occurs, leaving out constants and broadcasts."""
    return Counter(node.op.label for node in graph.nodes if not isinstance(node.op, ops.Constant | ops.Broadcast))
