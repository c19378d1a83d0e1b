"""Recurrent layers and attention."""

import numpy as np
import torch
from torch import nn

from tests.torch_cases.building import TOKENS, exactly, flags, floats, functional, layer, stored, weight

_STEPS = floats(7, 1, 8)  # PyTorch's export fixes the length of a recurrent layer's sequence

for name in ("RNN", "GRU", "LSTM"):

    def state(*shape, name=name):
        return (floats(*shape), floats(*shape)) if name == "LSTM" else floats(*shape)

    layer(name, _STEPS, 8, 5)
    layer(f"{name}-batch_first", floats(1, 7, 8), 8, 5, batch_first=True, bias=False)
    layer(f"{name}-deep", [floats(1, 6, 8), state(4, 1, 5)], 8, 5, 2, batch_first=True, bidirectional=True)
    layer(f"{name}-batch", [floats(3, 2, 8), state(1, 2, 5)], 8, 5)
    layer(f"{name}Cell", [floats(1, 8), state(1, 5)], 8, 5)
    layer(f"{name}Cell-batch", floats("n", 8), 8, 5, bias=False)
layer("RNN-relu", _STEPS, 8, 5, nonlinearity="relu", bidirectional=True)
layer("RNNCell-relu", floats(1, 8), 8, 5, nonlinearity="relu")
layer("GRU-unbatched", floats(6, 8), 8, 5)
layer("LSTM-projected", floats(6, 1, 8), 8, 5, 2, proj_size=3, bidirectional=True)

_QUERY, _KEY = floats(1, 4, "t", 6), floats(1, 4, "s", 6)
_NAME = "scaled_dot_product_attention"
functional(_NAME, _QUERY, _KEY, floats(1, 4, "s", 3))
functional(f"{_NAME}-causal", _QUERY, _KEY, _KEY, is_causal=True, scale=0.7)
functional(f"{_NAME}-bias", _QUERY, _KEY, _KEY, floats(1, 1, "t", "s"))
functional(f"{_NAME}-mask", _QUERY, _KEY, _KEY, flags("t", "s"))
functional(f"{_NAME}-hidden_row", *[floats(1, 2, 2, 4)] * 3, exactly([[True, False], [False, False]], bool))
functional(f"{_NAME}-grouped", floats("n", 6, "t", 4), *[floats("n", 2, "s", 4)] * 2, enable_gqa=True)
functional(f"{_NAME}-shared_keys", floats(2, 3, 5, 4), *[floats(1, 1, 6, 4)] * 2)
functional(f"{_NAME}-no_heads", TOKENS, *[floats(1, "s", 8)] * 2, floats(1, "t", "s"))
functional(f"{_NAME}-five_axes", *[floats(2, 3, 2, 5, 4)] * 3, floats(3, 1, 5, 5))

_MEMORY = floats(1, "s", 8)
_CAUSAL = stored(exactly(nn.Transformer.generate_square_subsequent_mask(7).numpy()))
layer("MultiheadAttention", [TOKENS, _MEMORY, _MEMORY], 8, 2, batch_first=True, call={"need_weights": False})
layer("MultiheadAttention-weights", [floats(7, 1, 8), floats(5, 1, 6), floats(5, 1, 3)], 8, 2, kdim=6, vdim=3)
layer(
    "MultiheadAttention-padding",
    [floats(2, 3, 8)] * 3,
    8,
    4,
    batch_first=True,
    call={"key_padding_mask": exactly([[0, 0, 1], [0, 1, 1]], np.bool_), "need_weights": False},
)
functional(
    "multi_head_attention_forward",
    *[_STEPS] * 3,
    8,
    2,
    weight(24, 8),
    weight(24),
    None,
    None,
    False,
    0.0,
    weight(8, 8),
    weight(8),
    training=False,
    need_weights=False,
    attn_mask=_CAUSAL,
)
layer("TransformerEncoderLayer", TOKENS, 8, 2, 12, batch_first=True, activation="gelu", norm_first=True)
layer("TransformerDecoderLayer", [_STEPS, floats(5, 1, 8)], 8, 2, 12, call={"tgt_mask": _CAUSAL, "tgt_is_causal": True})
layer("Transformer", [floats(1, 5, 8), floats(1, 7, 8)], 8, 2, 1, 1, 12, batch_first=True)
with torch.random.fork_rng():
    torch.manual_seed(0)
    layer("TransformerEncoder", floats(1, 7, 8), nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 2)
    layer("TransformerDecoder", [_STEPS, floats(5, 1, 8)], nn.TransformerDecoderLayer(8, 2, 12), 1)
