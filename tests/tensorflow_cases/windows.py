"""Convolutions and pools in both layouts, and the ops that move blocks."""

import tensorflow as tf

from tests.tensorflow_cases.building import Case, each, floats, image, raw, weights

_EXPLICIT = [(1, 0), (2, 1)]
_IMAGE, _VOLUME = (2, 8, 11, 4), (2, 5, 6, 7, 4)


def _attributes(last, padding, **spatial):
    """Those of a windowed op, from entries for the spatial axes alone."""

    def spread(entries, filler):
        return [filler, *entries, filler] if last else [filler, filler, *entries]

    axes = "DHW"[-len(spatial["strides"]) :]
    attributes = {name: spread(entries, 1) for name, entries in spatial.items()}
    if padding == "EXPLICIT":
        attributes["explicit_paddings"] = [amount for pair in spread(_EXPLICIT, (0, 0)) for amount in pair]
    return attributes | {"padding": padding, "data_format": f"N{axes}C" if last else f"NC{axes}"}


def _layouts(name, function, shape):
    """Cases of `function(x, last)`. With the channels first, TensorFlow's result is that of the other layout."""
    rank = len(shape)

    def twin(x):
        results = tf.nest.flatten(function(tf.transpose(x, [0, *range(2, rank), 1]), True))
        return [tf.transpose(result, [0, rank - 1, *range(1, rank - 1)]) for result in results]

    first = floats(shape[0], shape[-1], *shape[1:-1], free=(0, *range(2, rank)))
    return {
        name: Case(lambda x: function(x, True), image(*shape)),
        f"{name}-first": Case(lambda x: function(x, False), first, twin=twin),
    }


def _convolutions(op, filter_shape, paddings=("SAME", "VALID", "EXPLICIT"), **spatial):
    filters = weights(*filter_shape)
    return lambda x, last: [op(input=x, filter=filters, **_attributes(last, kind, **spatial)) for kind in paddings]


def _transposed(op, filter_shape, depth, sizes, **spatial):
    """`sizes` has the spatial sizes of the result for each kind of padding."""

    def function(x, last):
        for padding, inner in sizes.items():
            shape = [tf.shape(x)[0], *((*inner, depth) if last else (depth, *inner))]
            operands = {"input_sizes": shape, "filter": weights(*filter_shape), "out_backprop": x}
            yield op(**operands, **_attributes(last, padding, **spatial))

    return lambda x, last: list(function(x, last))


def _pools(names, role, paddings=("SAME", "VALID"), **spatial):
    return lambda x, last: [each(names, role, **_attributes(last, padding, **spatial))(x) for padding in paddings]


def _doubled(x):
    sizes = tf.shape(x)[1:3] * 2
    operands = {"input_sizes": sizes, "filter": weights(3, 4, 2, 4), "out_backprop": x}
    return raw.Conv2DBackpropInput(**operands, strides=[1, 2, 2, 1], padding="SAME")


def _peaks(x):
    window = {"input": x, "ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    return [raw.MaxPoolWithArgmax(**window, include_batch_in_index=whole) for whole in (False, True)]


def _patches(x):
    return [tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 3, 1], [1, 2, 1, 1], kind) for kind in ("SAME", "VALID")]


def in_blocks(function, blocks, borders):
    """As TensorFlow 1 spelt a dilation. With dynamic sizes, the paddings and the crops are computed from the shape."""

    def dilated(x):
        paddings, crops = tf.required_space_to_batch_paddings(tf.shape(x)[1 : 1 + len(blocks)], blocks, borders)
        return tf.batch_to_space(function(tf.space_to_batch(x, blocks, paddings)), blocks, crops)

    return dilated


def _conv(x, strides=1, padding="VALID"):
    return tf.nn.conv2d(x, weights(3, 2, 4, 5), strides, padding)


def _biased_conv1d(x):
    return tf.nn.bias_add(tf.nn.conv1d(x, weights(3, 4, 5), 1, "VALID"), weights(5))


DILATIONS = {
    "dilation-same": Case(in_blocks(_conv, [2, 3], [[2, 2], [1, 2]]), image(*_IMAGE)),
    "dilation-valid": Case(in_blocks(lambda x: tf.nn.relu(_conv(x)), [3, 2], None), image(*_IMAGE)),
    "dilation-depthwise": Case(
        in_blocks(lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1] * 4, "VALID"), [2, 2], [[2, 2], [2, 2]]),
        image(*_IMAGE),
    ),
    "dilation-causal": Case(in_blocks(_biased_conv1d, [4], [[8, 0]]), image(1, 13, 4)),
    "dilation-one_cell_a_block": Case(in_blocks(_biased_conv1d, [4], None), image(2, 11, 4)),
}

CASES = {
    **_layouts("Conv2D", _convolutions(raw.Conv2D, (3, 2, 4, 5), strides=(2, 3)), _IMAGE),
    **_layouts("Conv2D-dilated", _convolutions(raw.Conv2D, (3, 2, 4, 5), strides=(1, 1), dilations=(2, 3)), _IMAGE),
    **_layouts("Conv2D-grouped", _convolutions(raw.Conv2D, (3, 2, 2, 6), ["SAME"], strides=(1, 2)), _IMAGE),
    **_layouts("Conv3D", _convolutions(raw.Conv3D, (2, 3, 2, 4, 3), ("SAME", "VALID"), strides=(1, 2, 3)), _VOLUME),
    **_layouts("Depthwise", _convolutions(raw.DepthwiseConv2dNative, (3, 2, 4, 3), strides=(2, 2)), _IMAGE),
    **_layouts(
        "Conv2DBackpropInput",
        _transposed(
            raw.Conv2DBackpropInput,
            (3, 2, 5, 4),
            5,
            {"SAME": (6, 11), "VALID": (8, 13), "EXPLICIT": (7, 8)},
            strides=(2, 3),
        ),
        (2, 3, 4, 4),
    ),
    **_layouts(
        "Conv3DBackpropInput",
        _transposed(raw.Conv3DBackpropInputV2, (2, 3, 2, 3, 4), 3, {"SAME": (2, 6, 7)}, strides=(1, 2, 2)),
        (2, 2, 3, 4, 4),
    ),
    **_layouts(
        "DepthwiseBackpropInput",
        _transposed(raw.DepthwiseConv2dNativeBackpropInput, (3, 2, 2, 3), 2, {"SAME": (6, 7)}, strides=(2, 2)),
        (2, 3, 4, 6),
    ),
    "Conv2DBackpropInput-from_shapes": Case(_doubled, image(2, 3, 5, 4)),
    **_layouts(
        "MaxPool", _pools("MaxPool", "input", ("SAME", "VALID", "EXPLICIT"), ksize=(2, 3), strides=(2, 3)), _IMAGE
    ),
    **_layouts("MaxPoolV2", _pools("MaxPoolV2", "input", ksize=(3, 3), strides=(2, 1)), _IMAGE),
    **_layouts("AvgPool", _pools("AvgPool", "value", ksize=(3, 4), strides=(2, 3)), _IMAGE),
    **_layouts("Pool3D", _pools("MaxPool3D AvgPool3D", "input", ksize=(2, 3, 3), strides=(2, 1, 3)), _VOLUME),
    "MaxPoolWithArgmax": Case(_peaks, image(*_IMAGE)),
    "ExtractImagePatches": Case(_patches, image(*_IMAGE)),
    **_layouts(
        "depth",
        lambda x, last: each(
            "SpaceToDepth DepthToSpace", "input", block_size=2, data_format="NHWC" if last else "NCHW"
        )(x),
        (2, 4, 6, 12),
    ),
    "SpaceToBatchND": Case(lambda x: tf.space_to_batch(x, [2, 3], [[1, 1], [0, 1]]), image(*_IMAGE)),
    "BatchToSpaceND": Case(lambda x: tf.batch_to_space(x, [2, 3], [[1, 0], [2, 1]]), image(12, 3, 4, 2)),
    "SpaceToBatch": Case(each("SpaceToBatch", "input", paddings=[[0, 2], [1, 0]], block_size=2), image(*_IMAGE)),
    "BatchToSpace": Case(each("BatchToSpace", "input", crops=[[0, 2], [1, 0]], block_size=2), image(8, 3, 4, 2)),
    **DILATIONS,
    "blocks-pool": Case(
        in_blocks(lambda x: -tf.nn.max_pool2d(x - 1, 2, 1, "VALID"), [2, 3], [[1, 1], [0, 2]]), image(*_IMAGE)
    ),
    # These are no dilations.
    "blocks-strided": Case(in_blocks(lambda x: _conv(x, strides=2), [2, 2], None), image(*_IMAGE)),
    "blocks-padded": Case(in_blocks(lambda x: _conv(x, padding="SAME"), [2, 2], None), image(*_IMAGE)),
    "blocks-transposed": Case(in_blocks(lambda x: tf.transpose(_conv(x), [0, 2, 1, 3]), [2, 2], None), image(*_IMAGE)),
    "blocks-by_place": Case(in_blocks(lambda x: _conv(x) + weights(2, 5, 1), [2, 2], None), floats(*_IMAGE)),
}
