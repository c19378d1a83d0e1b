"""Resizes, crops and norms."""

import numpy as np
import tensorflow as tf

from tests.tensorflow_cases.building import Case, as_of, each, floats, given, image, integers, raw, weights

_CORNER_RULES = {"plain": {}, "aligned": {"align_corners": True}, "half_pixel": {"half_pixel_centers": True}}
_RESIZES = "ResizeNearestNeighbor ResizeBilinear ResizeBicubic"
_BOXES = given([[0, 0, 1, 1], [0.13, 0.21, 0.77, 0.6], [0.9, 1.2, -0.2, 0.3]], free=(0,))


def _resizes(names, sizes, rules):
    return lambda x: [each(names, "images", size=size, **rules)(x) for size in sizes]


def _crops(x, boxes):
    return [
        tf.image.crop_and_resize(x, boxes, [1, 0, 1], size, method, extrapolation_value=fill)
        for size, method, fill in (((3, 5), "bilinear", 0), ((1, 3), "bilinear", 7), ((5, 3), "nearest", 0))
    ]


def _batch_norms(names="FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", **attributes):
    gain, shift, mean, variance = weights(4, 3, low=0.001, high=1)
    norms = each(names, "x", scale=gain, offset=shift, mean=mean, variance=variance, **attributes)
    return lambda x: [results[:3] for results in norms(x)]


def _norms_of_old(x):
    mean, variance, shift, gain = weights(4, 3, low=0.1, high=1)
    as_of(8)
    return [
        raw.BatchNormWithGlobalNormalization(
            t=x, m=mean, v=variance, beta=shift, gamma=gain, variance_epsilon=0.01, scale_after_normalization=scales
        )
        for scales in (False, True)
    ]


CASES = {
    **{
        f"Resize-{name}": Case(_resizes(_RESIZES, [(9, 4), (1, 7)], rules), image(2, 5, 7, 3))
        for name, rules in _CORNER_RULES.items()
    },
    **{  # sizes at which float32 puts a place on the other side of a border
        f"Resize-ties-{name}": Case(
            _resizes("ResizeNearestNeighbor", [(82, 41), (23, 47), (83, 95)], rules), image(1, 2, 14, 1)
        )
        for name, rules in _CORNER_RULES.items()
    },
    "Resize-bytes": Case(_resizes(_RESIZES, [(5, 7)], {}), integers(1, 3, 4, 2, low=0, high=256, dtype=np.uint8)),
    "Resize-from_shapes": Case(
        lambda x: [tf.image.resize(x, tf.shape(x)[1:3] * 2, method) for method in ("nearest", "bilinear")],
        image(1, 3, 4, 2),
    ),
    "Resize-fed": Case(each("ResizeBilinear", "images", "size"), image(1, 3, 4, 2), given([5, 3], np.int32)),
    "CropAndResize": Case(_crops, image(2, 6, 7, 3), _BOXES),
    "FusedBatchNorm": Case(_batch_norms(is_training=False), image(2, 4, 5, 3)),
    "FusedBatchNorm-first": Case(_batch_norms(is_training=False, data_format="NCHW", epsilon=0.1), floats(2, 3, 4, 5)),
    "FusedBatchNorm-training": Case(_batch_norms(), image(2, 4, 5, 3)),
    "FusedBatchNorm-running": Case(_batch_norms(exponential_avg_factor=0.3, data_format="NCHW"), floats(2, 3, 4, 5)),
    "FusedBatchNorm-volume": Case(
        _batch_norms("FusedBatchNormV3", is_training=False, data_format="NDHWC"), image(2, 2, 4, 5, 3)
    ),
    "BatchNormWithGlobalNormalization": Case(_norms_of_old, image(2, 4, 5, 3)),
    "LRN": Case(lambda x: (tf.nn.lrn(x), tf.nn.lrn(x, 2, 2.0, 0.3, 0.75)), image(2, 3, 2, 13)),
    "BiasAdd": Case(
        lambda x: (each("BiasAdd BiasAddV1", "value", bias=weights(3))(x), tf.nn.bias_add(x, weights(3), "NCHW")),
        floats(2, 3, 4, 3),
    ),
}
