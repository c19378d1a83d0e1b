"""The ops of com.microsoft, against ONNX Runtime."""

import numpy as np
from onnx import helper

from tests.cases.building import Stored, f32, integers, rand, single
from tests.cases.oracles import softmax

X, GAIN, SHIFT, BIAS = rand(0, 2, 5, 12), *(Stored(rand(seed, 12)) for seed in (1, 2, 3))


def contributed(kind, *operands, skipped=(), **keywords):
    """`skipped` lists outputs that the node leaves out."""
    case = single(kind, *operands, opset=18, domain="com.microsoft", **keywords)
    case.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for place in reversed(skipped):
        case.model.graph.node[0].output[place] = ""
        del case.model.graph.output[place]
    return case


def i32(*values):
    return np.array(values, np.int32)


def _layers():
    for kind in ("Gelu", "FastGelu", "QuickGelu"):
        yield kind, contributed(kind, X * 3, stretch=(0, 1))
    for kind in ("BiasGelu", "FastGelu"):
        yield f"{kind}-bias", contributed(kind, X, BIAS)
    yield "QuickGelu-silu", contributed("QuickGelu", X, alpha=1.0)
    yield "SimplifiedLayerNormalization", single("SimplifiedLayerNormalization", X, GAIN, opset=18, outputs=2)
    scaled = f32(X / np.sqrt((X**2).mean((1, 2), keepdims=True) + 0.5) * X[0])
    wide = {"axis": 1, "epsilon": 0.5, "expected": scaled}
    yield "SimplifiedLayerNormalization-axis", contributed("SimplifiedLayerNormalization", X, Stored(X[0]), **wide)
    with_sum = {"outputs": 4, "skipped": (1, 2), "epsilon": 0.1}
    for kind, rest in (("SkipLayerNormalization", [SHIFT, BIAS]), ("SkipSimplifiedLayerNormalization", [BIAS])):
        yield kind, contributed(kind, X, rand(4, 2, 5, 12), GAIN, stretch=(0, 1))
        yield f"{kind}-shared-skip", contributed(kind, X, rand(4, 1, 5, 12), GAIN, *rest, **with_sum)
    tokens, segments = integers(5, 0, 9, 2, 5), integers(6, 0, 3, 2, 5)
    words, places, kinds = (Stored(rand(rows, rows, 12)) for rows in (9, 7, 3))
    kind, mask, positions = "EmbedLayerNormalization", i32([1, 1, 1, 0, 0], [1] * 5), i32([6, 2, 0, 1, 4])
    yield kind, contributed(kind, tokens, segments, words, places, kinds, GAIN, SHIFT, mask, outputs=3)
    yield (
        f"{kind}-positions",
        contributed(kind, tokens, None, words, places, None, GAIN, SHIFT, None, positions, outputs=2),
    )
    yield "FusedMatMul", contributed("FusedMatMul", rand(1, 2, 4, 3), rand(2, 5, 4), transA=1, transB=1, alpha=0.5)
    moved = {"transBatchA": 1, "transBatchB": 1, "transB": 1}
    yield "FusedMatMul-batch", contributed("FusedMatMul", rand(1, 3, 2, 6, 4), rand(2, 5, 2, 6, 4), **moved)


def _multi_head():
    def layer(*operands, **keywords):
        return contributed("MultiHeadAttention", *operands, num_heads=3, **keywords)

    key, value, bias = rand(1, 2, 7, 12), rand(2, 2, 7, 18), Stored(rand(3, 42))
    yield "cross", layer(X, key, value, bias, scale=0.3)
    yield "self", layer(X, X[::-1], X * 2, unidirectional=1, stretch=(0, 1))
    yield "cached", layer(X, rand(1, 2, 3, 7, 4), rand(2, 2, 3, 7, 4))
    masks = {"lengths": i32(7, 3), "keys": integers(4, 0, 2, 2, 7), "pairs": integers(5, 0, 2, 2, 5, 7)}
    for name, mask in masks.items():
        yield f"mask-{name}", layer(X, key, value, None, mask, rand(6, 1, 3, 5, 7), mask_filter_value=-3.0)
    pasts = rand(7, 2, 3, 6, 4), rand(8, 2, 3, 6, 4)
    yield "past", layer(X, X[::-1], X * 2, None, None, None, *pasts, unidirectional=1, outputs=3)
    packed = rand(9, 2, 5, 3, 3, 4)  # ONNX Runtime takes these only on a GPU
    query, key, value = packed.transpose(3, 0, 2, 1, 4)
    expected = (softmax(query @ key.swapaxes(2, 3) / 2, -1) @ value).swapaxes(1, 2).reshape(2, 5, 12)
    yield "packed", layer(packed, expected=expected)
    yield "packed-cache", layer(packed[:, :, :, 0].reshape(2, 5, 12), packed[:, :, :, 1:], expected=expected)


def _projected():
    def layer(*rest, width=36, **keywords):
        weights, bias = Stored(rand(1, 12, width) / 3), Stored(rand(2, width))
        return contributed("Attention", X, weights, bias, *rest, num_heads=3, **keywords)

    yield "plain", layer(stretch=(0, 1))
    yield "widths", layer(i32(5, 2), None, rand(3, 2, 3, 5, 5), width=30, qkv_hidden_sizes=[6, 6, 18])
    yield "spans", layer(i32(5, 4, 2, 1)).with_fixed("x0", "x3")
    yield "past", layer(i32([0] + [1] * 10, [1] * 11), rand(4, 2, 2, 3, 6, 4), unidirectional=1, outputs=2)


def cases():
    yield from _layers()
    yield from ((f"MultiHeadAttention-{name}", case) for name, case in _multi_head())
    yield from ((f"Attention-{name}", case) for name, case in _projected())
