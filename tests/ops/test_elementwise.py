"""The meanings of elementwise ops, against Python's own arithmetic."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from netfold import ops
from netfold.ops.activations import ACTIVATIONS
from netfold.ops.pointwise import FUNCTIONS
from tests.ops.running import run, run_op

INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]


def toward_zero(x, y):
    return int(Fraction(x, y)) if y else 0


def power(x, y, bits):
    if y < 0:
        return x ** (-y % 2) if abs(x) == 1 else 0
    return pow(x, y, 2**bits)


ON_INTEGERS = {
    "add": lambda x, y, bits: x + y,
    "sub": lambda x, y, bits: x - y,
    "mul": lambda x, y, bits: x * y,
    "div": lambda x, y, bits: toward_zero(x, y),
    "mod": lambda x, y, bits: x % y if y else 0,
    "rem": lambda x, y, bits: x - toward_zero(x, y) * y if y else 0,
    "pow": power,
    "shift_left": lambda x, y, bits: x << y if 0 <= y < bits else 0,
    "shift_right": lambda x, y, bits: x >> (y if 0 <= y < bits else bits),
}


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("function", ON_INTEGERS)
def test_integer_arithmetic_wraps_and_never_traps(function, dtype):
    limits = np.iinfo(dtype)
    numbers = [x for x in (limits.min, -7, -2, -1, 0, 1, 2, 7, 64, limits.max) if x >= limits.min]
    pairs = list(itertools.product(numbers, repeat=2))
    exact = [ON_INTEGERS[function](x, y, limits.bits) for x, y in pairs]
    result = run_op(ops.Pointwise(function), *np.array(pairs, dtype).T)
    assert result.tolist() == [(x - limits.min) % 2**limits.bits + limits.min for x in exact]


@pytest.mark.parametrize("shape", [(), (0,), (2, 1)])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_function_gives_the_type_that_it_promises(function, shape):
    row = FUNCTIONS[function]
    kinds = {"f": [np.float16, ml_dtypes.bfloat16, np.float32, np.float64], "i": INTEGERS, "b": [bool]}
    for dtype in itertools.chain.from_iterable(kinds[kind] for kind in row.kinds):
        operands = [np.ones(shape, bool if function == "select" and at == 0 else dtype) for at in range(row.arity)]
        assert run_op(ops.Pointwise(function), *operands).dtype == (bool if row.gives_bool else dtype)


def test_nan_wins_max_and_min_and_halves_round_to_even():
    for function in ("max", "min"):
        assert np.isnan(run_op(ops.Pointwise(function), [np.nan, 1], [1, np.nan])).all()
    assert run_op(ops.Pointwise("round"), [0.5, 1.5, 2.5, -1.5]).tolist() == [0, 2, 2, -2]


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_cast_to_integers_truncates_and_saturates(source, dtype):
    limits = np.iinfo(dtype)
    x = np.array([np.nan, np.inf, -np.inf, 1.9, -1.9, 300, -300], source)
    expected = [min(max(number, limits.min), limits.max) for number in (0, 2**70, -(2**70), 1, -1, 300, -300)]
    assert run(lambda b, x: b.cast(x, dtype), x).tolist() == expected


def test_casts_from_integers_keep_the_low_bits_and_casts_to_bool_test_for_zero():
    assert run(lambda b, x: b.cast(x, np.int8), [200, 256, -129]).tolist() == [-56, 0, 127]
    assert run(lambda b, x: b.cast(x, bool), [0.0, -0.0, 0.1, np.nan]).tolist() == [False, False, True, True]


def softplus(x):
    return x if x > 40 else math.log1p(math.exp(x))


ACTIVATION_FORMULAS = {
    "relu": ((), lambda x: max(x, 0)),
    "clip": ((-1.0, 2.0), lambda x: min(max(x, -1), 2)),
    "leaky_relu": ((0.1,), lambda x: x if x > 0 else 0.1 * x),
    "elu": ((1.5,), lambda x: x if x > 0 else 1.5 * math.expm1(x)),
    "gelu": ((), lambda x: x / 2 * math.erfc(-x / math.sqrt(2))),
    "gelu_tanh": ((), lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    "silu": ((), lambda x: x / (1 + math.exp(-x))),
    "hard_sigmoid": ((0.2, 0.5), lambda x: min(max(0.2 * x + 0.5, 0), 1)),
    "hard_swish": ((), lambda x: x * min(max(x + 3, 0), 6) / 6),
    "softplus": ((), softplus),
    "mish": ((), lambda x: x * math.tanh(softplus(x))),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float32, 1e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("function", ACTIVATIONS)
def test_activations_follow_their_formulas_without_overflow(function, dtype, tolerance):
    parameters, formula = ACTIVATION_FORMULAS[function]
    x = np.array([-500, -30, *np.linspace(-6, 6, 25), 30, 500], dtype)
    result = run_op(ops.Activation(function, parameters), x)
    assert_allclose(result, list(map(formula, x.tolist())), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("limits", [(-np.inf, 5.0), (-1000, 5), (3, np.inf), (-1e30, 1e30)])
def test_an_integer_clip_takes_limits_beyond_its_type(limits):
    x = np.array([-128, 0, 4, 127], np.int8)
    assert_array_equal(run_op(ops.Activation("clip", limits), x), np.clip(x.astype(float), *limits))


def test_prelu():
    assert run(lambda b, x, slope: b.elementwise(ops.PRelu(), x, slope), [-2.0, 3.0], 0.25).tolist() == [-0.5, 3]
