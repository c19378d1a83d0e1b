"""RNN, GRU and LSTM: short sequences, which are unrolled, and longer ones, which loop."""

import numpy as np

from tests.cases.building import Stored, build, op, rand, single

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, FEATURES, HIDDEN = 3, 7, 5


def operands(kind, time, directions=1, lengths=None, peepholes=False, keep=Stored):
    width = GATES[kind] * HIDDEN
    shapes = [(width, FEATURES), (width, HIDDEN), (2 * width,)]
    weights = [keep(rand(seed, directions, *shape) / 2) for seed, shape in enumerate(shapes, 1)]
    states = [rand(seed, directions, BATCH, HIDDEN) for seed in range(5, 6 + (kind == "LSTM"))]
    lengths = None if lengths is None else np.array(lengths, np.int32)
    return [rand(0, time, BATCH, FEATURES), *weights, lengths, *states, *[keep(rand(8, directions, 15))] * peepholes]


def layer(kind, *given, opset=14, **attributes):
    return single(kind, *given, opset=opset, outputs=2 + (kind == "LSTM"), hidden_size=HIDDEN, **attributes)


def batch_first():
    """A plain RNN in both directions, since ONNX Runtime lacks this layout."""
    x, entry, weights, _, _, first = operands("RNN", 6, 2, keep=np.asarray)
    sequence, final = np.empty((6, 2, BATCH, HIDDEN), np.float32), first.copy()
    for side, times in enumerate([range(6), reversed(range(6))]):
        for time in times:
            sequence[time, side] = final[side] = np.tanh(x[time] @ entry[side].T + final[side] @ weights[side].T)
    node = op("RNN", "x w r _ _ h", "y last", layout=1, direction="bidirectional")
    expected = {"y": sequence.transpose(2, 0, 1, 3), "last": final.swapaxes(0, 1)}
    return build([node], {"x": x.swapaxes(0, 1), "h": first.swapaxes(0, 1)}, {"w": entry, "r": weights}, expected)


def cases():
    both = {"direction": "bidirectional"}
    for kind in GATES:
        yield f"{kind}_one_step", layer(kind, *operands(kind, 1))
        yield f"{kind}_bare_opset7", layer(kind, *operands(kind, 6)[:3], opset=7, stretch=(0, 1))
        yield f"{kind}_reverse_clipped", layer(kind, *operands(kind, 6), direction="reverse", clip=0.75)
        yield f"{kind}_fed_weights", layer(kind, *operands(kind, 6, 2, keep=np.asarray), **both)
        for time, lengths in ((4, [2, 4, 1]), (9, [9, 0, 4])):
            yield f"{kind}_ragged_{time}", layer(kind, *operands(kind, time, 2, lengths), **both)
    for time in (2, 6):
        yield f"GRU_reset_after_{time}", layer("GRU", *operands("GRU", time, 2), linear_before_reset=1, **both)
        yield f"LSTM_peepholes_{time}", layer("LSTM", *operands("LSTM", time, 2, peepholes=True), clip=1.5, **both)
    yield "LSTM_coupled", layer("LSTM", *operands("LSTM", 6), input_forget=1)
    names = ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Elu"]
    parameters = {"activation_alpha": [0.3, 0.1, 0.8, 0.6], "activation_beta": [0.4, 1.5]}
    yield "LSTM_activations", layer("LSTM", *operands("LSTM", 6, 2), activations=names, **parameters, **both)
    for name in ("Relu", "Softplus", "Affine", "ThresholdedRelu"):
        parameters = {"activation_alpha": [0.25], "activation_beta": [0.5]}
        yield f"RNN_{name}", layer("RNN", *operands("RNN", 2), activations=[name], **parameters)
    yield "RNN_batch_first", batch_first()
