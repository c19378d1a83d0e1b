"""Shapes, slices, pads and sources."""

import numpy as np
import tensorflow as tf

from tests.tensorflow_cases.building import Case, bools, each, floats, given, image, integers, raw

_BLOCK = floats(4, 5, 6, free=(0, 1, 2))
_SUBSCRIPTS = [
    *(np.s_[1:3], np.s_[-1], np.s_[::-1, 1::2], np.s_[..., None, 2], np.s_[None, 1, ..., -2:], np.s_[1, -2, 3]),
    *(np.s_[:, 3:0:-2, -99:99], np.s_[-9::-1], np.s_[3:1], np.s_[:, :-9:-1], np.s_[99:1:-1, ..., None]),
]


def _pads(x):
    amounts = [[1, 0], [2, 2]]
    return [
        [raw.Pad(input=x, paddings=tf.constant(amounts, dtype)) for dtype in (tf.int32, tf.int64)],
        raw.PadV2(input=x, paddings=amounts, constant_values=tf.ones((), x.dtype)),
        [tf.pad(x, amounts, mode) for mode in ("REFLECT", "SYMMETRIC") if x.dtype != tf.bool],
    ]


def _pads_from_shapes(x):
    amounts = [tf.stack([[0, 0], [1, -tf.shape(x, dtype)[1] % 4], [0, 0]]) for dtype in (tf.int32, tf.int64)]
    return [tf.pad(x, paddings, mode) for paddings in amounts for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]


def _overlapping_masks(x):
    masks = {"ellipsis_mask": 2, "new_axis_mask": 3, "shrink_axis_mask": 5, "begin_mask": 4}
    return raw.StridedSlice(input=x, begin=[1, 1, 2], end=[2, 2, 3], strides=[1, 1, 1], **masks)


def _ranges(x):
    rows = tf.shape(x)[0]
    fixed = [tf.range(*limits) for limits in ((2, 11, 3), (5, -4, -2), (3, 3), (0.5, 2.2, 0.3))]
    return fixed, tf.range(rows), tf.range(rows, 0, -2), tf.range(tf.cast(rows, tf.float32))


CASES = {
    "Shape": Case(
        lambda x: (raw.Shape(input=x), raw.ShapeN(input=[x, x[0]], out_type=tf.int64), each("Size Rank", "input")(x)),
        _BLOCK,
    ),
    "EnsureShape": Case(lambda x: tf.ensure_shape(x, [None, 5, None]), _BLOCK),
    "Reshape": Case(lambda x: (tf.reshape(x, [-1, 2]), tf.reshape(x, [tf.shape(x)[0], -1])), _BLOCK),
    "Reshape-empty": Case(lambda x: (tf.reshape(x, [0, -1]), tf.reshape(x, [-1, 3])), floats(0, 6, free=())),
    "Reshape-fed": Case(tf.reshape, _BLOCK, given([12, 10], np.int32)),
    "Squeeze": Case(lambda x: (tf.squeeze(x), tf.squeeze(x, [-1]), tf.expand_dims(x, -2)), floats(3, 1, 2, 1)),
    "Transpose": Case(each("Transpose ConjugateTranspose", "x", perm=[2, 0, 1]), _BLOCK),
    "InvertPermutation": Case(each("InvertPermutation", "x"), given([2, 0, 3, 1], np.int32)),
    "BroadcastTo": Case(
        lambda x, y: tf.broadcast_to(x, raw.BroadcastArgs(s0=tf.shape(x), s1=tf.shape(y))),
        floats(5, 1),
        floats(2, 1, 3),
    ),
    "Tile": Case(lambda x: (tf.tile(x, [2, 1, 3]), tf.tile(x, [1, 0, 1]), tf.tile(x, [1, tf.shape(x)[0], 1])), _BLOCK),
    "ReverseV2": Case(lambda x: tf.reverse(x, [0, -1]), _BLOCK),
    "ReverseSequence": Case(
        lambda x, lengths: tf.reverse_sequence(x, lengths, 2, 0), _BLOCK, given([0, 6, 3, 1], np.int64, free=(0,))
    ),
    "Roll": Case(lambda x: tf.roll(x, [1, -8, 5], [0, -1, 1]), _BLOCK),
    "StridedSlice": Case(lambda x: [x[subscript] for subscript in _SUBSCRIPTS], _BLOCK),
    "StridedSlice-empty": Case(lambda x: (x[::-1], x[1:], x[:, -1]), floats(0, 3)),
    "StridedSlice-overlapping_masks": Case(_overlapping_masks, _BLOCK),
    "StridedSlice-from_shapes": Case(lambda x: (x[: tf.shape(x)[0] // 2], x[:, tf.shape(x)[1] - 1]), _BLOCK),
    "StridedSlice-fed": Case(
        lambda x, i, j: (x[i], x[j], x[i:j], x[:, j:i:-1]), _BLOCK, given(1, np.int32), given(-1, np.int32)
    ),
    "Slice": Case(lambda x: (tf.slice(x, [1, 0, 2], [2, -1, -1]), tf.slice(x, [4, 0, 0], [0, 1, 1])), _BLOCK),
    "Slice-fed": Case(tf.slice, _BLOCK, given([1, 0, 2], np.int32), given([2, 3, -1], np.int32)),
    "Concat": Case(
        lambda x, y, z: (tf.concat([x, y, z], -1), raw.Concat(concat_dim=1, values=[y, x])),
        floats(2, 3),
        floats(2, 1),
        floats(2, 0),
    ),
    "Pack": Case(lambda x: (tf.stack([x, -x]), tf.stack([x, -x], -2), tf.unstack(x, axis=-1)), floats(3, 2)),
    "Split": Case(lambda x: (tf.split(x, 3, -1), tf.split(x, [1, -1, 0, 2], 1)), _BLOCK),
    **{
        f"Pad-{np.dtype(dtype).name}": Case(_pads, integers(3, 4, low=0, dtype=dtype, free=(0, 1)))
        for dtype in (np.float16, np.float32, np.float64, np.int8, np.uint8, np.int16, np.int32, np.int64)
    },
    "Pad-bool": Case(_pads, bools(3, 4)),
    "Pad-from_shapes": Case(_pads_from_shapes, image(2, 5, 3)),
    "Pad-fed": Case(
        each("PadV2", "input", "paddings", "constant_values"), floats(2, 3), given([[1, 0], [2, 3]], np.int32), given(7)
    ),
    "Fill": Case(
        lambda x, value: (tf.fill(tf.shape(x), value), each("ZerosLike OnesLike", "x")(x)), _BLOCK, given(3, np.int64)
    ),
    "Range": Case(_ranges, floats(5)),
    "Range-fed": Case(tf.range, given(7, np.int32), given(-3, np.int32), given(-3, np.int32)),
    "LinSpace": Case(lambda start: [raw.LinSpace(start=start, stop=3.0, num=count) for count in (1, 7)], given(-1)),
    "OneHot": Case(lambda x: (tf.one_hot(x, 4), tf.one_hot(x, 3, 5, -1, axis=1)), integers(3, 5, low=-2, high=6)),
}
