"""Random moves to put around an op, so that it meets views, strides and shared buffers."""

from netfold.ir import dims


def _transpose(problem, x):
    return problem.b.transpose(x, problem.random.sample(range(x.rank), x.rank))


def _slice(problem, x):
    axis, step = problem.random.randrange(x.rank), problem.random.choice([1, 1, 2, 3, -1, -2])
    size = x.shape[axis]
    if problem.least(size) == 0:
        return x
    skipped = problem.random.randint(0, min(problem.least(size) - 1, 3))
    start = skipped if step > 0 else size - 1 - skipped
    return problem.b.slice_axis(x, axis, start, dims.ceil_divide(size - skipped, abs(step)), step)


def _reshape(problem, x):
    """Splits an axis, merges two, or adds one of size 1."""
    axis = problem.random.randrange(x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    factors = [factor for factor in (2, 3, 4) if size % factor == 0]
    if factors and problem.chance(0.5):
        factor = problem.random.choice(factors)
        return problem.b.reshape(x, (*before, size // factor, factor, *after))
    if after:
        return problem.b.reshape(x, (*before, size * after[0], *after[1:]))
    return problem.b.unsqueeze(x, [problem.random.randint(0, x.rank)])


def _concat(problem, x):
    axis = problem.random.randrange(x.rank)
    other = problem.operand((*x.shape[:axis], problem.random.randint(1, 9), *x.shape[axis + 1 :]), x.dtype.name)
    parts = [x, problem.epilogue(other), x][: problem.random.randint(2, 3)]
    problem.random.shuffle(parts)
    return problem.b.concat(parts, axis)


def moved(problem, x, most=2):
    """`x` after up to `most` moves."""
    for _ in range(problem.random.randint(0, most) if x.rank else 0):
        x = problem.random.choice([_transpose, _slice, _reshape, _concat])(problem, x)
    return x


def arriving(problem, shape, dtype="float32", scale=1.0):
    """A fed value of this shape: an input, or a transpose, slice or concat of inputs."""
    b, random = problem.b, problem.random
    fixed = [axis for axis, size in enumerate(shape) if isinstance(size, int) and size > 1]
    way = random.choice(["plain", "plain", "transpose", *(["slice", "concat"] if fixed else [])])
    if way == "plain":
        return problem.input(shape, dtype, scale)
    if way == "transpose":
        order = random.sample(range(len(shape)), len(shape))
        return b.transpose(
            problem.input([shape[axis] for axis in order], dtype, scale), map(order.index, sorted(order))
        )
    axis = random.choice(fixed)

    def resized(size):
        return problem.input((*shape[:axis], size, *shape[axis + 1 :]), dtype, scale)

    if way == "slice":
        start, step = random.randint(0, 3), random.randint(1, 2)
        return b.slice_axis(resized(start + shape[axis] * step), axis, start, shape[axis], step)
    first = random.randrange(1, shape[axis])
    return b.concat([resized(first), resized(shape[axis] - first)], axis)
