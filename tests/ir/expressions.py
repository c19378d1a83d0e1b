"""Random size expressions, each with its value in plain Python integers at every point of a small domain."""

import itertools
import operator

from netfold.ir import dims, symbol

SYMBOLS = {"a": symbol("a", 0, 7), "b": symbol("b", 1, 4), "c d": symbol("c d", -3, 3)}
POINTS = [
    dict(zip(SYMBOLS, values))
    for values in itertools.product(*(range(size.bounds[0], size.bounds[1] + 1) for size in SYMBOLS.values()))
]


def divided(left, right):
    return left // right if right else 0


# Each row is an operation on sizes and the same on integers.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.CALLS["floordiv"], divided),
    (lambda left, right: left % right if right != 0 else left, lambda left, right: left % right if right else left),
    (dims.minimum, min),
    (dims.maximum, max),
]


def draw_expression(random, depth=3):
    """A size, and its values at POINTS."""
    if depth == 0 or random.random() < 0.1:
        if random.random() < 0.4:
            number = random.randint(-4, 9)
            return number, [number] * len(POINTS)
        name = random.choice(list(SYMBOLS))
        return SYMBOLS[name], [point[name] for point in POINTS]
    on_sizes, on_integers = random.choice(OPERATIONS)
    left, left_values = draw_expression(random, depth - 1)
    right, right_values = draw_expression(random, random.randrange(depth))
    return on_sizes(left, right), list(map(on_integers, left_values, right_values))
