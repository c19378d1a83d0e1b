"""Generators of random problems, one for each family of kernels. Each gives the value that its op computes."""

import math

from netfold import ops
from netfold.ir import dims
from netfold.ops.windows import extent
from tests.cpu.moves import arriving, moved
from tests.cpu.problem import INTEGERS

DTYPES = ("float32", "float64", "bool", *INTEGERS)


def _dtype(problem):
    return "float32" if problem.chance(0.5) else problem.random.choice(DTYPES)


def _geometry(problem, widest=5):
    """A window, strides, dilations and padding. No padding reaches as far as its window."""
    random, rank = problem.random, problem.random.choice([1, 2, 2, 2, 3])
    if problem.chance(0.35):
        taps, stride = random.choice([1, 3, 3, widest] if rank < 3 else [1, 3]), random.choice([1, 1, 2])
        return (taps,) * rank, (stride,) * rank, (1,) * rank, ((taps // 2, taps // 2),) * rank
    window = tuple(random.randint(1, widest if rank < 3 else 3) for _ in range(rank))
    strides, dilations = (tuple(random.choice([1, 1, 2, 3]) for _ in range(rank)) for _ in range(2))
    return window, strides, dilations, tuple((random.randrange(taps), random.randrange(taps)) for taps in window)


def _image(problem, channels, least):
    """[batch, channels, *spatial], with spatial sizes from `least` up."""
    room = (600, 30, 8)[len(least) - 1] if problem.large else (40, 14, 4)[len(least) - 1]
    spatial = [problem.size(max(low, 1) + room * 2 // 3 * problem.large, max(low, 1) + room) for low in least]
    return arriving(problem, (problem.size(1, 2), channels, *spatial))


def _convolved(problem, groups, inputs, outputs, widest=5):
    window, strides, dilations, padding = _geometry(problem, widest)
    least = [extent(taps, apart) - sum(pair) for taps, apart, pair in zip(window, dilations, padding)]
    x = _image(problem, groups * inputs, least)
    weights = problem.weights((groups * outputs, inputs, *window), inputs * math.prod(window))
    return problem.b.emit(ops.Conv(strides, dilations, padding, groups), x, weights)


def conv(problem):
    return _convolved(problem, 1, problem.channels(), problem.channels())


def grouped_conv(problem):
    sizes = (problem.random.choice([1, 2, 5, 8, 16, 20]) for _ in range(2))
    return _convolved(problem, problem.random.randint(2, 4), *sizes)


def depthwise_conv(problem):
    return _convolved(problem, problem.channels(), 1, problem.random.choice([1, 1, 1, 2]), widest=7)


def conv_transpose(problem):
    random = problem.random
    window, strides, dilations, padding = _geometry(problem, widest=4)
    if problem.chance(0.25):
        strides, dilations, padding = window, (1,) * len(window), ((0, 0),) * len(window)
    padding = tuple((before, after - random.randrange(stride)) for (before, after), stride in zip(padding, strides))
    channels = problem.channels()
    groups, inputs, outputs = random.choice([(1, channels, problem.channels())] * 2 + [(3, 4, 5), (channels, 1, 1)])
    x = _image(problem, groups * inputs, window)
    weights = problem.weights((groups * inputs, outputs, *window), inputs * math.prod(window))
    return problem.b.emit(ops.ConvTranspose(strides, dilations, padding, groups), x, weights)


def conv_block(problem):
    """Layers in a row with a skip connection, as networks have them: their layouts and buffers must agree."""
    b, channels = problem.b, problem.channels()
    skip = x = _image(problem, channels, (1, 1))
    for last in (False, False, True):
        taps, inputs = problem.random.choice([1, 3]), x.shape[1]
        groups = inputs if not last and problem.chance(0.4) else 1
        outputs = channels if last else inputs if groups > 1 else problem.channels()
        weights = problem.weights((outputs, inputs // groups, taps, taps), inputs // groups * taps**2)
        x = problem.epilogue(b.emit(ops.Conv((1, 1), (1, 1), ((taps // 2,) * 2,) * 2, groups), x, weights))
    return b.add(x, skip) if problem.chance(0.5) else b.concat([skip, x], 1)


def pool(problem):
    window, strides, dilations, padding = _geometry(problem)
    kind = problem.random.choice(["max", "average"])
    counted = tuple(tuple(problem.random.choice([0, amount]) * (kind != "max") for amount in pair) for pair in padding)
    x = _image(problem, problem.channels(), list(map(extent, window, dilations)))
    return problem.b.emit(ops.Pool(strides, dilations, padding, kind, window, counted), x)


def pad(problem):
    random, x = problem.random, arriving(problem, problem.shape(), _dtype(problem))
    amounts = []
    for size in x.shape:
        croppable = min((problem.least(size) - 1) // 2, 3)
        amounts.append(tuple(random.randint(-croppable, 5) if problem.chance(0.5) else 0 for _ in range(2)))
    mode = random.choice(["constant", "constant", "reflect", "symmetric", "edge", "wrap"])
    return problem.b.pad(x, amounts, mode, random.choice([0, 3]))


def _axes(problem, x):
    if problem.chance(0.4):
        return (x.rank - 1,)
    return tuple(sorted(problem.random.sample(range(x.rank), problem.random.randint(1, x.rank))))


def reduce(problem):
    b, dtype = problem.b, _dtype(problem)
    kind = problem.random.choice(["max", "min"] + ["sum", "mean", "prod"] * (dtype != "bool"))
    x = problem.epilogue(arriving(problem, problem.shape(lowest=0 if kind in ("sum", "prod") else 1), dtype))
    if x.dtype.kind == "f" and kind == "prod":
        x = b.add(b.mul(b.pointwise("tanh", x), 0.001 if not problem.large else 1e-5), 1)  # to stay finite
    axes = _axes(problem, x)
    if kind == "prod" and problem.large:
        axes = axes[:1]  # the rounding of a float32 product grows with its length, in any order
    return b.reduce(kind, x, axes, problem.chance(0.5))


def norm(problem):
    x = problem.epilogue(arriving(problem, problem.shape(), scale=problem.random.choice([1, 10])))
    axes = _axes(problem, x)
    choices = [ops.Softmax(axes), ops.LogSoftmax(axes), ops.LayerNorm(axes, 1e-3), ops.RmsNorm(axes, 1e-3)]
    return problem.b.emit(problem.random.choice(choices), x)


def matmul(problem):
    random = problem.random
    batch = [problem.size(1, 3) for _ in range(random.choice([0, 1, 1, 2]))]
    rows = problem.size(50, 200) if problem.large else problem.size(1, random.choice([1, 30]))
    columns = random.randint(100, 300) if problem.large else random.choice([problem.channels(), random.randint(1, 130)])
    inner = random.choice([problem.channels(), random.randint(1, 100), random.randint(500, 3100)])
    if problem.chance(0.5):
        return problem.b.matmul(arriving(problem, (*batch, rows, inner)), problem.weights((inner, columns), inner))
    inner, columns = (problem.size(max(size // 2, 1), size) for size in (inner, columns))
    own_batch = [size if problem.chance(0.8) else 1 for size in batch]
    right = arriving(problem, (*own_batch, inner, columns), scale=1 / math.sqrt(problem.least(inner)))
    return problem.b.matmul(arriving(problem, (*batch, rows, inner)), right)


def attention(problem):
    b, heads, width = problem.b, problem.random.randint(1, 4), problem.random.choice([8, 15, 32])
    batch, length = problem.size(1, 2), problem.size(60, 140) if problem.large else problem.size(1, 35)
    x = problem.input((batch, length, heads * width))

    def projected(order):
        features = b.matmul(x, problem.weights((heads * width,) * 2, heads * width))
        return b.transpose(b.reshape(features, (batch, length, heads, width)), order)

    scores = b.mul(b.matmul(projected((0, 2, 1, 3)), projected((0, 2, 3, 1))), width**-0.5)
    shares = b.emit(ops.Softmax((3,)), b.add(scores, problem.input((batch, 1, 1, length))))
    return b.reshape(b.transpose(b.matmul(shares, projected((0, 2, 1, 3))), (0, 2, 1, 3)), x.shape)


def broadcast(problem):
    b, x = problem.b, arriving(problem, problem.shape(lowest=0), _dtype(problem))
    condition = b.pointwise("equal" if x.dtype == bool else "less", x, problem.broadcast_operand(x))
    return b.select(condition, problem.epilogue(x), problem.epilogue(problem.broadcast_operand(x)))


def gather(problem):
    random, shape = problem.random, problem.shape()
    x = problem.operand(shape, _dtype(problem)) if problem.chance(0.5) else arriving(problem, shape, _dtype(problem))
    axis, dtype = random.randrange(x.rank), random.choice(["int32", "int64"])

    def fill(shape, binding):
        size = dims.evaluate(x.shape[axis], binding)
        return problem.numbers.integers(-size, size, shape, dtype)

    if problem.chance(0.3):
        least, count = problem.least(x.shape[axis]), [random.randint(1, 5) for _ in range(random.randint(0, 2))]
        return problem.b.gather(x, problem.b.constant(problem.numbers.integers(-least, least, count, dtype)), axis)
    indices = problem.input([problem.size(1, 6) for _ in range(random.randint(0, 2))], dtype, fill=fill)
    return problem.b.gather(x, indices, axis)


def moves(problem):
    return moved(
        problem, problem.epilogue(moved(problem, problem.input(problem.shape(lowest=0), _dtype(problem)), 3)), 3
    )


# These are float32, and must not fall back on NumPy, which would agree with `ref` and prove nothing.
NATIVE = (conv, grouped_conv, depthwise_conv, conv_transpose, conv_block, pool, norm, matmul, attention)
FAMILIES = (*NATIVE, pad, reduce, broadcast, gather, moves)
