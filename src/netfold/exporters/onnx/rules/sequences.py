"""Recurrent layers and attention."""

from __future__ import annotations

from typing import Any

from netfold.exporters.onnx.rules.activations import is_single_or_half
from netfold.exporters.onnx.rules.movement import reshaped
from netfold.exporters.onnx.rules.operands import compact, lean
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Value, dims, dtypes
from netfold.ops import Attention, GraphBuilder, Gru, Lstm, Rotary
from netfold.ops.constants import constant_array, scalar_constant
from netfold.ops.recurrent import Recurrent

_FIRST_ATTENTION = 23
_USUAL_FUNCTIONS = {"rnn": ["Tanh"], "gru": ["Sigmoid", "Tanh"], "lstm": ["Sigmoid", "Tanh", "Tanh"]}


@exports(Recurrent)
def recurrent(w: Writer, op: Recurrent, result: Value, x: Value, *operands: Value) -> list[str] | None:
    entry, weights, bias, *rest = operands
    time, batch, hidden = result.shape
    if not isinstance(hidden, int) or 0 in (time, batch, hidden) or x.dtype not in (dtypes.FLOAT32, dtypes.FLOAT16):
        return None
    lengths = rest.pop() if op.ragged else None
    states, vector = rest[: op.states], rest[op.states :]

    def directed(value: Value) -> str:
        """With a first axis for the one direction."""
        array = constant_array(value)
        return reshaped(w, w[value], value.shape, (1, *value.shape)) if array is None else w.constant(array[None])

    def both_biases(b: GraphBuilder) -> Value:
        """Only a GRU's own vector must stay apart from the input's bias."""
        own = vector if isinstance(op, Gru) else []
        return b.unsqueeze(b.concat([b.pad(bias, [(0, (op.gates - len(own)) * hidden)]), *own], 0), [0])

    inputs = [w[x], directed(entry), directed(weights), *w.expand(both_biases)]
    inputs.append("" if lengths is None else w.cast(w[lengths], lengths.dtype, dtypes.INT32))
    inputs += ["" if scalar_constant(state) == 0 else directed(state) for state in states]
    inputs += map(directed, vector) if isinstance(op, Lstm) else ()
    sequence, *finals = w.nodes(op.name.upper(), 1 + op.states, *inputs, hidden_size=hidden, **_attributes(op))
    return [
        reshaped(w, sequence, (time, 1, batch, hidden), result.shape),
        *(reshaped(w, final, (1, batch, hidden), (batch, hidden)) for final in finals),
    ]


def _attributes(op: Recurrent) -> dict[str, Any]:
    names = [name.title().replace("_", "") for name, _ in op.functions]
    alphas, betas = ([float(row[place]) for _, row in op.functions if len(row) > place] for place in (0, 1))
    return {
        "direction": "reverse" if op.reverse else None,
        "clip": None if op.clip is None else float(op.clip),
        "activations": None if names == _USUAL_FUNCTIONS[op.name] else names,
        "activation_alpha": alphas or None,
        "activation_beta": betas or None,
        "linear_before_reset": 1 if isinstance(op, Gru) and op.reset_after else None,
        "input_forget": 1 if isinstance(op, Lstm) and op.coupled else None,
    }


@exports(Attention)
def attention(
    w: Writer, op: Attention, result: Value, query: Value, key: Value, value: Value, *bias: Value
) -> str | None:
    """ONNX scales both operands by the root of `scale`, and takes 0 for none."""
    positive = op.scale is None or op.scale > 0
    if w.opset < _FIRST_ATTENTION or not is_single_or_half(query) or not positive or 0 in (*query.shape, *value.shape):
        return None
    masks = [lean(w, mask, 2) if compact(mask)[1][2:] == mask.shape[2:] else _mask(w, mask) for mask in bias]
    numbers = {name: float(number) for name in ("scale", "softcap") if (number := getattr(op, name)) is not None}
    return w.compute("Attention", query.dtype, (w[query], w[key], w[value], *masks), **numbers)


def _mask(w: Writer, bias: Value) -> str:
    """ONNX pads a mask that is short of keys, where it might be expected to broadcast."""
    return w.compute("Expand", bias.dtype, [lean(w, bias)], w.sizes.vector(bias.shape[2:]))


@exports(Rotary)
def rotary(w: Writer, op: Rotary, result: Value, x: Value, *angles: Value) -> str | None:
    """ONNX's op takes [batch, heads, time, width], with the same angles for every head."""
    if w.opset < _FIRST_ATTENTION or x.rank != 4 or not is_single_or_half(x) or dims.static(x.shape[3:]) is None:
        return None
    tables = [compact(angle)[0] for angle in angles]
    if any(table.shape[1] != 1 for table in tables):
        return None
    shape = (x.shape[0], *angles[0].shape[2:])
    caches = w.expand(lambda b: tuple(b.broadcast(b.squeeze(table, [1]), shape) for table in tables))
    return w.compute("RotaryEmbedding", x.dtype, (w[x], *caches), interleaved=op.interleaved or None)
