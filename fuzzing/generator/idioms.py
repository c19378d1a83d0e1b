"""Runs of ops that the rules look for, which single steps would seldom spell by chance."""

from __future__ import annotations

from fuzzing.generator import arithmetic, layers, moves
from fuzzing.generator.drawing import Drawing, Step, needs
from netfold import ops
from netfold.ir import Value, dims, dtypes


def _then(d: Drawing, x: Value, *steps: Step) -> Value:
    """Now and then a value on the way is left for later steps, so that a rule must not swallow it."""
    for step in steps:
        if d.chance(0.15) and x not in d.values:
            d.values.append(x)
        x = step(d, x)
    return x


def scale(d: Drawing, x: Value) -> Value:
    """A constant gain or shift along the channels or the last axis, as in a batch norm."""
    needs(x.rank > 1 and dtypes.is_float(x.dtype))
    axis = d.pick(1, 1, x.rank - 1, None)
    shape = [size if place == axis and isinstance(size, int) else 1 for place, size in enumerate(x.shape)]
    return d.b.pointwise(d.pick("mul", "mul", "add", "add", "sub", "div"), x, d.operand(shape, x.dtype, constant=1))


def block(d: Drawing, x: Value) -> Value:
    layer = d.pick(layers.convolution, layers.convolution, layers.transposed_convolution, layers.pool, layers.matmul)
    before = [d.pick(moves.pad, moves.pad, moves.crop, scale, arithmetic.norm) for _ in range(d.pick(0, 1, 1, 2))]
    after = [d.pick(scale, scale, arithmetic.activation, arithmetic.binary) for _ in range(d.pick(0, 1, 2, 3))]
    return _then(d, x, *before, layer, *after)


def channels_last(d: Drawing, x: Value) -> Value:
    needs(x.rank > 2)
    layer = d.pick(layers.convolution, layers.pool, layers.resize, block)
    result = layer(d, d.b.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))))
    return d.b.transpose(result, (0, *range(2, result.rank), 1))


def gate(d: Drawing, x: Value) -> Value:
    """Squeeze and excitation."""
    needs(x.rank > 2 and dtypes.is_float(x.dtype))
    summary = d.b.reduce(d.pick("mean", "max"), x, d.pick(range(2, x.rank), [1]))
    return d.b.mul(x, _then(d, summary, scale, arithmetic.activation))


def spelt_out(d: Drawing, x: Value) -> Value:
    """A composite in pieces."""
    whole = d.pick(arithmetic.activation, arithmetic.activation, arithmetic.norm, layers.attention, rotary)(d, x)
    if not isinstance(whole.op, ops.Composite):
        return whole
    start = len(d.b.nodes)
    (result,) = whole.op.expand(d.b, *whole.operands)
    if d.chance(0.3):
        d.values.append(d.pick(*(node.output for node in d.b.nodes[start:])))
    return result


def rotary(d: Drawing, x: Value) -> Value:
    needs(x.rank > 1 and x.dtype == dtypes.FLOAT32 and x.shape[-1] % 2 == 0)
    pairs = (*x.shape[:-1], x.shape[-1] // 2)
    cosine, sine = (d.b.broadcast(d.operand(pairs[-2:], x.dtype), pairs) for _ in range(2))
    return d.b.emit(ops.Rotary(d.chance(0.5)), x, cosine, sine)


def grid_sample(d: Drawing, x: Value) -> Value:
    needs(x.rank in (4, 5) and x.dtype == dtypes.FLOAT32 and d.least(x.type.size))
    grid = d.operand((x.shape[0], *(d.pick(1, 2, 5) for _ in x.shape[2:]), x.rank - 2), x.dtype, 0.8, 0.3)
    op = ops.GridSample(d.pick("linear", "nearest"), d.pick("zeros", "border", "reflection"), d.chance(0.5))
    return d.b.emit(op, x, grid)


def recurrent(d: Drawing, x: Value) -> Value:
    needs(x.rank == 3 and x.dtype == dtypes.FLOAT32 and d.least(x.type.size) and dims.static(x.shape[2:]))
    sigmoid, tanh, hidden = ("sigmoid", ()), ("tanh", ()), d.pick(1, 3, 4, 8)
    op = d.pick(
        ops.Rnn((tanh,), reverse=d.chance(0.3)),
        ops.Gru((sigmoid, tanh), reverse=d.chance(0.3), reset_after=d.chance(0.7)),
        ops.Lstm((sigmoid, tanh, tanh), reverse=d.chance(0.3)),
    )
    rows = op.gates * hidden
    weights = [d.operand(shape, x.dtype, 0.3, 1) for shape in ((rows, x.shape[2]), (rows, hidden), (rows,))]
    shape = (x.shape[1], hidden)
    states = [d.operand(shape, x.dtype) if d.chance(0.5) else d.b.full(shape, 0, x.dtype) for _ in range(op.states)]
    vector = [d.operand([op.vector_gates * hidden], x.dtype, constant=1)] if op.vector_gates else []
    sequence, *finals = d.b.emit_all(op, x, *weights, *states, *vector)
    d.values.append(d.pick(*finals))
    return sequence


STEPS: dict[Step, float] = {
    scale: 4,
    block: 12,
    channels_last: 5,
    gate: 2,
    spelt_out: 4,
    rotary: 1,
    grid_sample: 1.5,
    recurrent: 2,
}
