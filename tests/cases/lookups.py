"""Gathers and scatters by element and by coordinate, and the ops that are built on them."""

import numpy as np

from tests.cases.building import I64_MAX, I64_MIN, Stored, f32, i64, integers, rand, single


def _places(seed, size, *shape):
    return integers(seed, -size, size, *shape, dtype=np.int64)


def _coordinates(seed, sizes, *shape):
    return np.stack([_places(seed + axis, size, *shape) for axis, size in enumerate(sizes)], -1)


def _gathers():
    x = rand(0, 3, 4, 5)
    for axis, shape in ((0, (6, 4, 5)), (1, (2, 7, 3)), (-1, (3, 1, 2))):
        yield f"gather_elements_{axis}", single("GatherElements", x, _places(1, x.shape[axis], *shape), axis=axis)
    yield "gather_elements_int32_of_bool", single("GatherElements", x > 0, integers(2, -3, 3, 2, 4, 5), opset=11)
    yield "gather_elements_half_vector", single("GatherElements", x[0, 0].astype(np.float16), _places(3, 5, 9))
    yield "gather_elements_none", single("GatherElements", x, _places(1, 3, 0, 4, 5), expected=x[:0])
    for length in (1, 2, 3):
        yield f"gather_nd_{length}", single("GatherND", x, _coordinates(4, x.shape[:length], 6, 7)).with_fixed("x1")
    yield "gather_nd_scalar_opset_11", single("GatherND", x, [2, -1, 3], opset=11)
    yield "gather_nd_batch", single("GatherND", x, _coordinates(5, (4, 5), 3, 6), batch_dims=1).with_fixed("x1")
    yield "gather_nd_two_batch_axes", single("GatherND", x, _coordinates(6, (5,), 3, 4), batch_dims=2)
    yield "gather_nd_none", single("GatherND", x, np.zeros((0, 1), np.int64), expected=x[:0])
    yield "gather_nd_large_integers", single("GatherND", i64(I64_MAX, 2**53 + 1), i64(1, 0).reshape(2, 1))


def _scatters():
    x, distinct = rand(0, 3, 4, 5), np.argsort(rand(1, 2, 4, 5), axis=2)[..., :3]
    yield "scatter_opset_9", single("Scatter", x, distinct, rand(2, 2, 4, 3), axis=2, opset=9)
    yield "scatter_elements_negative", single("ScatterElements", x, distinct - 5, rand(2, 2, 4, 3), axis=-1, opset=11)
    yield "scatter_nd_rows", single("ScatterND", x, i64(-1, 0).reshape(2, 1), rand(3, 2, 4, 5), opset=11)
    yield "scatter_nd_one", single("ScatterND", x, [2, 1, -2], f32(7))
    yield "scatter_nd_none", single("ScatterND", x, np.zeros((0, 1), np.int64), x[:0], expected=x)
    yield "scatter_nd_bool", single("ScatterND", x > 0, i64(1).reshape(1, 1), rand(4, 1, 4, 5) > 0)
    yield "scatter_nd_whole", single("ScatterND", x, Stored(np.zeros((1, 0), np.int64)), -x[None], expected=-x)
    for reduction in ("add", "mul", "max", "min"):
        operands = x, _places(5, 4, 2, 9, 5), rand(6, 2, 9, 5)
        yield f"scatter_elements_{reduction}", single("ScatterElements", *operands, axis=1, reduction=reduction)
        operands = x, _coordinates(7, (3, 4), 2, 9), rand(8, 2, 9, 5)
        yield f"scatter_nd_{reduction}", single("ScatterND", *operands, reduction=reduction).with_fixed("x1")

    def mean(x, updates, expected):
        return single("ScatterElements", x, i64(0, 1, 0, 0), updates, reduction="mean", opset=29, expected=expected)

    yield "scatter_mean", mean(f32([1, 3e38, 5]), f32([2, 3e38, 3, 4]), f32([2.5, 3e38, 5]))
    yield "scatter_mean_int8", mean(np.int8([127, -3, 5]), np.int8([127, -4, 127, 126]), np.int8([126, -4, 5]))
    extremes = i64(I64_MAX, I64_MIN, -7), i64(I64_MAX, I64_MIN + 1, I64_MAX, I64_MAX)
    yield "scatter_mean_int64", mean(*extremes, i64(I64_MAX, I64_MIN, -7))


def _sequences():
    cache, update = rand(0, 2, 3, 6, 5), rand(1, 2, 3, 4, 5)
    yield "tensor_scatter_from_start", single("TensorScatter", cache, update, opset=24)
    yield "tensor_scatter_linear", single("TensorScatter", cache, update, i64(2, 0), opset=24)
    yield "tensor_scatter_circular", single("TensorScatter", cache, update, i64(4, 11), mode="circular", opset=24)
    yield "tensor_scatter_axis_1", single("TensorScatter", cache, rand(2, 2, 1, 6, 5), i64(2, 1), axis=1, opset=24)
    x = rand(3, 4, 3, 2)
    yield "reverse_sequence", single("ReverseSequence", x, i64(4, 1, 2))
    yield "reverse_sequence_by_batch", single("ReverseSequence", x, i64(3, 2, 1, 3), batch_axis=0, time_axis=1)
    yield "reverse_sequence_of_none", single("ReverseSequence", x, i64(0, 0, 0), expected=x)


def _marks():
    indices = i64(0, 4, -1, 5, -6, 2).reshape(2, 3)
    for axis in (0, 1, -1):
        yield f"one_hot_{axis}", single("OneHot", indices, Stored(np.int64(5)), f32([-2, 3]), axis=axis)
    yield "one_hot_fed_depth", single("OneHot", indices, np.int64(5), i64(0, 1))
    floats = f32([0.9, 2.2, -1]), Stored(f32([3.5])), f32([0, 1])
    yield "one_hot_opset_9", single("OneHot", *floats, opset=9, expected=f32([[1, 0, 0], [0, 0, 1], [0, 0, 0]]))
    yield "eye_like", single("EyeLike", rand(0, 3, 5), stretch=(0, 1))
    yield "eye_like_below_as_int32", single("EyeLike", rand(0, 5, 3), k=-1, dtype=6, opset=9, stretch=(0, 1))


def _windows():
    x = np.round(rand(0, 2, 3, 7, 6))  # with ties
    pools = {
        "plain": {"kernel_shape": (2, 3), "strides": (2, 1)},
        "padded": {"kernel_shape": (3, 2), "pads": (1, 0, 2, 1), "dilations": (1, 2)},
        "ceil": {"kernel_shape": (2, 3), "strides": (3, 2), "ceil_mode": 1},
        "column_major": {"kernel_shape": (2, 2), "storage_order": 1},
    }
    for name, attributes in pools.items():
        yield f"max_pool_indices_{name}", single("MaxPool", x, outputs=2, stretch=(0, 2, 3), **attributes)
    yield "max_pool_indices_1d_opset_8", single("MaxPool", x[..., 0], outputs=2, kernel_shape=(3,), opset=8)
    yield "max_pool_indices_3d", single("MaxPool", x[None], outputs=2, kernel_shape=(2, 3, 1), storage_order=1)
    peaks, window = rand(1, 2, 3, 2, 4), {"kernel_shape": (2, 3), "strides": (2, 3)}
    places = np.arange(peaks.size).reshape(peaks.shape) * 5 + 2
    yield "max_unpool", single("MaxUnpool", peaks, places, opset=9, **window)
    yield "max_unpool_padded", single("MaxUnpool", peaks, places, pads=(0, 1, 0, 0), **window)
    yield "max_unpool_to_shape", single("MaxUnpool", peaks, places, [2, 3, 5, 13], **window)
    yield "col2im", single("Col2Im", rand(2, 2, 18, 12), [4, 6], [2, 3])
    spread = {"strides": (2, 1), "dilations": (1, 2), "pads": (1, 0, 0, 2)}
    yield "col2im_spread", single("Col2Im", rand(3, 1, 12, 15), [5, 7], [2, 3], **spread)
    yield "col2im_3d", single("Col2Im", rand(4, 2, 4, 18), [3, 4, 3], [1, 2, 2])


def _losses_and_crops():
    scores, labels, weights = rand(0, 3, 5, 4), integers(1, 0, 5, 3, 4, dtype=np.int64), np.abs(rand(2, 5))
    for reduction in ("none", "mean"):
        how = {"reduction": reduction, "ignore_index": 2}
        yield f"likelihood_loss_{reduction}", single("NegativeLogLikelihoodLoss", scores, labels, weights, **how)
        yield f"entropy_loss_{reduction}", single("SoftmaxCrossEntropyLoss", scores, labels, outputs=2, **how)
    yield "entropy_loss_opset_12", single("SoftmaxCrossEntropyLoss", scores, labels, weights, opset=12, reduction="sum")
    yield "center_crop_pad", single("CenterCropPad", scores, [7, 2], axes=(-1, 1))


def cases():
    for family in (_gathers, _scatters, _sequences, _marks, _windows, _losses_and_crops):
        yield from family()
