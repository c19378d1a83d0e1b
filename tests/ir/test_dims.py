import pickle
from random import Random

import pytest

from netfold.ir import Guard, dims, symbol
from tests.ir.expressions import POINTS, SYMBOLS, draw_expression

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 24))]
n, m = symbol("n"), symbol("m", 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_expression_has_the_value_that_integers_give_and_stays_within_its_bounds(seed):
    random = Random(seed)
    for _ in range(150):
        size, values = draw_expression(random, random.randint(1, 4))
        low, high = dims.bounds(size)
        assert low <= min(values) <= max(values) <= high, size
        for index in random.sample(range(len(POINTS)), 20):
            assert dims.evaluate(size, POINTS[index]) == values[index], (size, POINTS[index])


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_proved_holds_everywhere(seed):
    random = Random(seed)
    proofs = 0
    for _ in range(300):
        (left, left_values), (right, right_values) = draw_expression(random), draw_expression(random)
        at_most = {x <= y for x, y in zip(left_values, right_values)}
        equal = {x == y for x, y in zip(left_values, right_values)}
        claims = [
            (dims.provably_at_most(left, right) or None, at_most),
            (False if dims.provably_different(left, right) else None, equal),
            (left == right or None, equal),
            (Guard(left, "<=", right, "").decide(), at_most),
            (Guard(left, "==", right, "").decide(), equal),
        ]
        for verdict, truths in claims:
            assert verdict is None or truths == {verdict}, (left, right)
            proofs += verdict is not None
    assert proofs > 100


@pytest.mark.parametrize("seed", SEEDS)
def test_substituting_an_expression_is_evaluating_it_first(seed):
    random = Random(seed)
    for _ in range(100):
        size, _ = draw_expression(random)
        replacement = random.choice([2 * SYMBOLS["b"] - 1, SYMBOLS["a"] // 2, SYMBOLS["c d"] + 3, 5])
        changed = dims.substitute(size, {"a": replacement})
        for point in random.sample(POINTS, 5):
            assert dims.evaluate(changed, point) == dims.evaluate(
                size, point | {"a": dims.evaluate(replacement, point)}
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_exact_division_undoes_multiplication(seed):
    random = Random(seed)
    for _ in range(100):
        (left, _), (right, _) = draw_expression(random), draw_expression(random)
        assert dims.divide_exactly(left * right, right) == (None if right == 0 else left)
        quotient = dims.divide_exactly(left, right)
        assert quotient is None or quotient * right == left


@pytest.mark.parametrize(
    ("written", "simplest"),
    [
        (n + m - n, m),
        ((n + 1) * (n - 1), n * n - 1),
        (n - n, 0),
        ((4 * n + 2) // 2, 2 * n + 1),
        ((2 * n + 1) // 4, n // 2),
        (n // 2 // 4, n // 8),
        (dims.ceil_divide(dims.ceil_divide(n, 2), 2), dims.ceil_divide(n, 4)),
        (6 * n % 3, 0),
        (n * m // m, n),
        (dims.minimum(n, n + 1), n),
        (dims.maximum(n, 0), n),
        (dims.minimum(n, m), dims.minimum(m, n)),
        (dims.minimum(n // 2, n), n // 2),
    ],
    ids=str,
)
def test_normal_form(written, simplest):
    assert written == simplest
    assert type(written) is type(simplest)
    assert hash(written) == hash(simplest)


def test_a_divisor_that_may_be_zero_does_not_cancel():
    assert dims.evaluate(3 * n // n, {"n": 0}) == 0


def test_bounds_see_through_rounding_and_choices():
    assert dims.bounds(n % 8) == (0, 7)
    assert dims.provably_at_most(n, 32 * dims.ceil_divide(n, 32))
    assert dims.provably_at_most(dims.minimum(n, 512), n)
    assert not dims.provably_at_most(n, m)
    assert not dims.provably_different(n, m)


def test_a_symbolic_size_has_no_truth_value_and_no_order():
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(n)
    with pytest.raises(TypeError):
        sorted([n, m])


def test_evaluation_needs_every_symbol():
    with pytest.raises(KeyError, match="'m'"):
        dims.evaluate(n + m, {"n": 1})


def test_static():
    assert dims.static((2, 0)) == (2, 0)
    assert dims.static((2, n)) is None


def test_pickling_keeps_equality():
    size = dims.maximum(n // 3, m) * n
    assert pickle.loads(pickle.dumps(size)) == size
