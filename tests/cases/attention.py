"""Attention, rotary embedding and einsum."""

import numpy as np

from tests.cases.building import Stored, f32, i64, integers, rand, single
from tests.cases.oracles import softmax

QUERY, KEY, VALUE = rand(0, 2, 6, 4, 8), rand(1, 2, 3, 7, 8), rand(2, 2, 3, 7, 5)
AHEAD = np.arange(7) - np.arange(4)[:, None]
EQUATIONS = {
    "ij,jk": [(3, 4), (4, 5)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,...jk->...ki": [(2, 1, 3, 4), (1, 5, 4, 6)],
    "i...j,j->...": [(2, 3, 4, 5), (5,)],
    "ab,cd,bc->da": [(2, 3), (4, 5), (3, 4)],
    "abc,cbd->ad": [(2, 3, 4), (4, 3, 5)],
    "iji,jk->ik": [(3, 2, 3), (2, 4)],
    "iii->i": [(3, 3, 3)],
    "ii": [(4, 4)],
    "bA": [(2, 3)],
    "i,j": [(3,), (4,)],
    "ij,ij->ij": [(3, 1), (3, 4)],
    "ij, jk -> ik": [(3, 1), (4, 2)],
    "ij,kl->i": [(3, 2), (4, 5)],
    "ik,kj->ij": [(3, 0), (0, 2)],
    ",i->i": [(), (3,)],
}


def scores():
    return QUERY @ KEY.repeat(2, 1).swapaxes(2, 3) / np.sqrt(8)


def attended(visible, biased):
    anything = visible.any(-1, keepdims=True)
    return f32(softmax(np.where(visible | ~anything, biased, -np.inf), -1) * anything @ VALUE.repeat(2, 1))


def _attention():
    def layer(*rest, opset=23, **keywords):
        return single("Attention", QUERY, KEY, VALUE, *rest, opset=opset, **keywords)

    yield "grouped", layer(scale=0.2)
    yield "causal", single("Attention", KEY, KEY[::-1], VALUE, is_causal=1, opset=23, stretch=(0, 2))
    packed = (x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in (QUERY, KEY, VALUE))
    yield "packed", single("Attention", *packed, q_num_heads=6, kv_num_heads=3, opset=23, stretch=(0,))
    yield "one-query", single("Attention", QUERY[:1, :, :1], KEY[:1, :1], VALUE[:1, :1], opset=23)
    yield "past", layer(rand(3, 2, 1, 4, 16), rand(4, 2, 3, 9, 8), rand(5, 2, 3, 9, 5), outputs=3)
    holes = (integers(6, 0, 2, 4, 7) > 0) & (np.arange(4) != 2)[:, None]
    yield "masked-row", layer(holes, expected=attended(holes, scores()))
    bias, capped = rand(7, 6, 4, 7), 2 * np.tanh(scores() / 2)
    for stage, wanted in enumerate([scores(), capped, capped + bias, softmax(capped + bias, -1)]):
        expected = [attended(AHEAD < 7, capped + bias), KEY, VALUE, f32(wanted)]
        yield f"stage-{stage}", layer(bias, softcap=2.0, qk_matmul_output_mode=stage, outputs=4, expected=expected)
    short = attended(np.arange(7) < 5, scores() + bias)
    yield "short-mask", layer(bias[..., :5], opset=24, softmax_precision=11, expected=short)
    lengths = i64(6, 2)
    causal = attended(lengths.reshape(2, 1, 1, 1) - 4 >= AHEAD, scores())
    yield "lengths", layer(None, None, None, lengths, is_causal=1, opset=24, expected=causal)
    near = attended((AHEAD >= -1) & (AHEAD <= 2), scores())
    yield "window", layer(left_window_size=1, right_window_size=2, opset=25, expected=near)


def _rotary():
    def layer(*operands, **keywords):
        return single("RotaryEmbedding", *operands, opset=23, **keywords)

    positions = integers(0, 0, 9, 2, 4, dtype=np.int64)
    for interleaved in (0, 1):
        tables = Stored(rand(1, 9, 4)), Stored(rand(2, 9, 4))
        yield f"positions-{interleaved}", layer(QUERY, *tables, positions, interleaved=interleaved)
        part = {"num_heads": 2, "rotary_embedding_dim": 6, "interleaved": interleaved}
        yield f"part-{interleaved}", layer(rand(3, 2, 5, 20), rand(4, 2, 5, 3), rand(5, 2, 5, 3), **part)


def cases():
    yield from ((f"Attention-{name}", case) for name, case in _attention())
    yield from ((f"RotaryEmbedding-{name}", case) for name, case in _rotary())
    for number, (equation, shapes) in enumerate(EQUATIONS.items()):
        operands = [rand(seed, *shape) for seed, shape in enumerate(shapes)]
        expected = np.einsum(equation, *operands)
        yield f"Einsum-{number}", single("Einsum", *operands, equation=equation, expected=expected)
    left, right = i64([2**40, 3], [-5, 7]), i64(2**20 + 1, 1)
    yield "Einsum-int64", single("Einsum", left, right, equation="ij,j", expected=left @ right)
