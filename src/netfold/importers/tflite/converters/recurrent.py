"""RNNs and LSTMs over whole sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from netfold.errors import UnsupportedError
from netfold.importers.tflite.converters.activations import activated, fused_name
from netfold.importers.tflite.layer import Layer, present
from netfold.importers.tflite.table import converts
from netfold.ir import Dim, Value, require
from netfold.ops import Activation, GraphBuilder, LayerNorm, Lstm, Rnn
from netfold.ops.recurrent import GateFunction, Recurrent
from netfold.ops.slicing import split_axis

Operands = Sequence[Value | None]

_LIMITS = "each run starts from a zero state"
_FUNCTIONS: dict[str, GateFunction] = {"NONE": ("affine", (1.0, 0.0)), "RELU": ("relu", ()), "TANH": ("tanh", ())}
_NORM_EPSILON = 1e-8
_LSTM_WEIGHTS = 17  # for one direction


def _function(layer: Layer) -> GateFunction:
    if fused_name(layer) not in _FUNCTIONS:
        raise UnsupportedError(f"its activation {fused_name(layer)} is none of {', '.join(_FUNCTIONS)}")
    return _FUNCTIONS[fused_name(layer)]


def _time_first(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """Its own inverse."""
    require(x.rank == 3, f"{x.type} is no batch of sequences")
    x = x if layer.option("timeMajor") else b.transpose(x, (1, 0, 2))
    if x.shape[0] == 1:
        mend = "make the state an input and an output of the model"
        raise UnsupportedError(f"it takes one step a call, so it relies on a state kept between calls; {mend}")
    return x


def _state(b: GraphBuilder, state: Value | None, x: Value, width: Dim) -> Value:
    state = present(state, "state")
    return b.reshape(state, (x.shape[1], width)) if state.rank else b.full((x.shape[1], width), 0, x.dtype)


def _both_ways(b: GraphBuilder, layer: Layer, results: Sequence[Value], auxiliary: Operands) -> list[Value]:
    if any(x is not None and x.type.size != 0 for x in auxiliary):
        raise UnsupportedError("it has an auxiliary input")
    results = [b.concat(results, 2)] if layer.option("mergeOutputs") else results
    return [_time_first(b, layer, y) for y in results]


def _rnn(b: GraphBuilder, layer: Layer, x: Value, operands: Operands, reverse: bool = False) -> Value:
    entry, recurrent, bias = (present(operand, "weights") for operand in operands[:3])
    state = _state(b, operands[3], x, bias.type.size)
    return b.emit_all(Rnn((_function(layer),), reverse), x, entry, recurrent, bias, state)[0]


@converts("UNIDIRECTIONAL_SEQUENCE_RNN", recurrent=True, limits=_LIMITS)
def rnn(b: GraphBuilder, layer: Layer, x: Value, *operands: Value | None) -> Value:
    require(len(operands) == 4, "it takes 5 inputs")
    return _time_first(b, layer, _rnn(b, layer, _time_first(b, layer, x), operands))


@converts("BIDIRECTIONAL_SEQUENCE_RNN", recurrent=True, limits=f"{_LIMITS}; no auxiliary input")
def rnn_both_ways(b: GraphBuilder, layer: Layer, x: Value, *operands: Value | None) -> list[Value]:
    require(len(operands) == 11, "it takes 12 inputs")
    x = _time_first(b, layer, x)
    return _both_ways(b, layer, [_rnn(b, layer, x, operands[:4]), _rnn(b, layer, x, operands[4:8], True)], operands[8:])


@dataclass(frozen=True)
class _FullLstm(Recurrent):
    """What the canonical LSTM lacks: clips, a projection and layer norms. Only its decomposition is ever emitted.

    `roles` names the operands that follow the states. With norms, a gate's bias is added after its norm.
    """

    states = 2
    order: str = "iofc"
    roles: tuple[str, ...] = ()
    activation: str = "TANH"
    cell_clip: float = 0
    projection_clip: float = 0

    def step(self, b: GraphBuilder, entering: Value, states: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        (output, cell), extra = states, dict(zip(self.roles, weights[1:]))
        total = b.add(b.matmul(output, weights[0]), entering)
        sums = dict(zip(self.order, split_axis(b, total, 1, [cell.shape[1]] * len(self.order))))

        def gate(name: str, seen: Value) -> Value:
            x = b.add(sums[name], b.mul(seen, extra[f"peephole {name}"])) if f"peephole {name}" in extra else sums[name]
            if f"gain {name}" in extra:
                x = b.add(
                    b.mul(b.emit(LayerNorm((1,), _NORM_EPSILON), x), extra[f"gain {name}"]), extra[f"bias {name}"]
                )
            return activated(b, self.activation if name == "c" else "LOGISTIC", x)

        kept = gate("f", cell)
        admitted = gate("i", cell) if "i" in sums else b.sub(1, kept)
        cell = _clipped(b, b.add(b.mul(kept, cell), b.mul(admitted, gate("c", cell))), self.cell_clip)
        output = b.mul(gate("o", cell), activated(b, self.activation, cell))
        if "projection" in extra:
            output = b.matmul(output, extra["projection"])
            output = _clipped(b, b.add(output, extra["shift"]) if "shift" in extra else output, self.projection_clip)
        return [output, cell]


def _clipped(b: GraphBuilder, x: Value, limit: float) -> Value:
    return b.emit(Activation("clip", (-limit, limit)), x) if limit > 0 else x


def _lstm(b: GraphBuilder, layer: Layer, x: Value, weights: Operands, rest: Operands, reverse: bool = False) -> Value:
    """The file's gates are input, forget, candidate and output. `rest` is the two states, and any gains of norms."""
    order = "ofc" if weights[0] is None else "iofc"

    def by_gate(first: int) -> dict[str, Value]:
        return {gate: present(weights[first + "ifco".index(gate)], "weights") for gate in order}

    entry, recurrent, bias = (b.concat(list(by_gate(first).values()), 0) for first in (0, 4, 11))
    require(recurrent.rank == 2 and bias.rank == 1, "its recurrent weights must be matrices, and its biases vectors")
    states = _state(b, rest[0], x, recurrent.shape[1]), _state(b, rest[1], x, bias.shape[0] // len(order))
    extra = {f"peephole {gate}": vector for gate, vector in zip("ifo", weights[8:11]) if vector}
    extra |= {f"gain {gate}": vector for gate, vector in zip("ifco", rest[2:]) if vector}
    if any(rest[2:]):
        extra |= {f"bias {gate}": vector for gate, vector in by_gate(11).items()}
        require(all(f"gain {gate}" in extra for gate in order), "only some of its gates have a norm")
        bias = b.full(bias.shape, 0, bias.dtype)
    if weights[15]:
        extra |= {"projection": b.transpose(weights[15], (1, 0))} | ({"shift": weights[16]} if weights[16] else {})
    activation, clip = fused_name(layer), float(layer.option("cellClip"))
    if order == "iofc" and not extra and clip <= 0 and activation in _FUNCTIONS:
        plain = Lstm((("sigmoid", ()), _function(layer), _function(layer)), reverse)
        return b.emit_all(plain, x, entry, recurrent, bias, *states)[0]
    full = _FullLstm((), reverse, None, False, order, tuple(extra), activation, clip, float(layer.option("projClip")))
    return full.decompose(b, x, entry, recurrent, bias, *states, *extra.values())[0]


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", recurrent=True, limits=f"{_LIMITS}; no diagonal weights")
def lstm(b: GraphBuilder, layer: Layer, x: Value, *operands: Value | None) -> Value:
    require(len(operands) in (19, 23), "it takes 20 or 24 inputs")
    if layer.option("diagonalRecurrentTensors"):
        raise UnsupportedError("its recurrent weights are diagonal")
    y = _lstm(b, layer, _time_first(b, layer, x), operands[:_LSTM_WEIGHTS], operands[_LSTM_WEIGHTS:])
    return _time_first(b, layer, y)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", recurrent=True, limits=f"{_LIMITS}; no auxiliary input")
def lstm_both_ways(b: GraphBuilder, layer: Layer, x: Value, *operands: Value | None) -> list[Value]:
    require(len(operands) == 47, "it takes 48 inputs")
    x, rest = _time_first(b, layer, x), operands[2 * _LSTM_WEIGHTS :]
    forward = _lstm(b, layer, x, operands[:_LSTM_WEIGHTS], rest[:2])
    backward = _lstm(b, layer, x, operands[_LSTM_WEIGHTS : 2 * _LSTM_WEIGHTS], rest[2:4], reverse=True)
    return _both_ways(b, layer, [forward, backward], rest[4:])
