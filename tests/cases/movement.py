"""Cases for ops that move elements or make tensors from sizes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.cases.building import I64_MAX, I64_MIN, Stored, build, f32, i64, op, rand, single

X = rand(1, 2, 3, 7)
ALL = (0, 1, 2)


def cases():
    for family in (_reshapes, _repeats, _slices, _joins, _pads, _sources, _computed_shapes):
        yield from family()


def _reshapes():
    for name, shape in {"plain": [7, 6], "rest": [-1, 2, 3], "copy": [0, -1], "ones": [1, 42, 1]}.items():
        yield f"Reshape-{name}", single("Reshape", X, shape)
    yield "Reshape-stretched", single("Reshape", X, [0, -1, 1], stretch=ALL)
    yield "Reshape-scalar", single("Reshape", f32([[4]]), [])
    yield "Reshape-allowzero", single("Reshape", rand(2, 3, 0), [0, 5], allowzero=1)
    yield "Reshape-opset1", single("Reshape", X, shape=[0, 21], opset=1, expected=X.reshape(2, 21))
    for axis in (0, 1, 3, -1):
        yield f"Flatten{axis}", single("Flatten", X, axis=axis, stretch=ALL)
    yield "Flatten-empty", single("Flatten", X[:0])
    tall = X.reshape(1, 6, 1, 7)
    yield "Squeeze", single("Squeeze", tall, [-2])
    yield "Squeeze-all", single("Squeeze", tall, stretch=(1, 3))
    yield "Squeeze-opset11", single("Squeeze", tall, axes=[2, 0], opset=11)
    yield "Unsqueeze", single("Unsqueeze", X, [-1, 1])
    yield "Unsqueeze-opset11", single("Unsqueeze", X, axes=[3, 0], opset=11)
    yield "Transpose", single("Transpose", X, perm=[1, 2, 0], stretch=ALL)
    yield "Transpose-reversed", single("Transpose", X)
    deep, wide = rand(3, 2, 12, 3, 5), rand(4, 1, 3, 4, 6)
    for mode in ("DCR", "CRD"):
        yield f"DepthToSpace-{mode}", single("DepthToSpace", deep, blocksize=2, mode=mode, stretch=(0, 2, 3))
    yield "DepthToSpace-opset9", single("DepthToSpace", deep, blocksize=2, opset=9)
    yield "SpaceToDepth", single("SpaceToDepth", wide, blocksize=2)
    cells = [wide[:, channel, row::2, column::2] for channel, row, column in np.ndindex(3, 2, 2)]
    case = single("SpaceToDepth", wide, blocksize=2, mode="CRD", opset=28, expected=np.stack(cells, 1))
    yield "SpaceToDepth-CRD", case


def _repeats():
    for name, shape in {"more-axes": [2, 3, 5], "ones": [1, 1], "fewer-axes": [4], "empty": [0]}.items():
        yield f"Expand-{name}", single("Expand", rand(5, 3, 1), shape)
    yield "Tile", single("Tile", X, [2, 1, 3], stretch=ALL)
    yield "Tile-empty", single("Tile", X, [1, 0, 2])
    yield "Tile-opset1", single("Tile", X, Stored(f32(2)), Stored(f32(1)), opset=1, expected=np.tile(X, (1, 2, 1)))


def _slices():
    bounds = {
        "inner": (1, 5, 1),
        "to-the-end": (2, I64_MAX, 1),
        "to-a-billion": (0, 10**9, 2),
        "from-the-end": (-3, -1, 1),
        "beyond": (-20, 20, 3),
        "crossed": (5, 2, 1),
        "starts-outside": (9, 12, 1),
        "huge-step": (1, I64_MAX, I64_MAX),
        "backward": (-2, 1, -1),
        "backward-whole": (I64_MAX, I64_MIN, -3),
        "backward-crossed": (1, 4, -1),
        "backward-beyond": (8, -9, -2),
    }
    for name, (start, end, step) in bounds.items():
        yield f"Slice-{name}", single("Slice", X, [start], [end], [-1], [step], stretch=(2,))
    yield "Slice-default-axes", single("Slice", X, [1, -2], [2, 3], stretch=ALL)
    yield "Slice-unordered-axes", single("Slice", X, [1, 0], [6, 1], [2, 0], [2, 1], stretch=ALL)
    yield "Slice-empty-backward", single("Slice", X[:0], [-1], [I64_MIN], [0], [-1], expected=X[:0])
    yield "Slice-opset9", single("Slice", X, starts=[1], ends=[-1], axes=[2], opset=9)
    for name, indices in {"scalar": np.int64(-1), "matrix": i64([0, 2], [-3, 2]), "none": i64()}.items():
        yield f"Gather-{name}", single("Gather", X, Stored(indices), axis=1, stretch=ALL)
    yield "Gather-fed", single("Gather", X, np.array([6, -7, 3], np.int32), axis=-1)
    yield "Gather-rows", single("Gather", Stored(rand(6, 9, 19)), i64([8, 0, 0], [-1, 4, 2]))
    for upper in (0, 1):
        yield f"Trilu-{upper}", single("Trilu", X, upper=upper, stretch=ALL)
        yield f"Trilu-{upper}-shifted", single("Trilu", X, np.int64(2 * upper - 1), upper=upper)


def _joins():
    yield "Concat", single("Concat", X, rand(7, 2, 1, 7), Stored(rand(8, 2, 4, 7)), axis=-2)
    yield "Concat-one", single("Concat", X, axis=0)
    yield "Concat-opset1", single("Concat", X, -X, opset=1, expected=np.concatenate([X, -X], 1))
    yield "Split-lengths", single("Split", X, [2, 0, 5], axis=-1, outputs=3)
    yield "Split-uneven", single("Split", X, axis=2, num_outputs=3, outputs=3, stretch=(2,))
    yield "Split-equal", single("Split", X, axis=1, outputs=3, opset=13)
    yield "Split-opset11", single("Split", X, axis=1, split=[1, 2], outputs=2, opset=11)


def _pads():
    amounts = {"grow": [0, 1, 3, 1, 2, 0], "crop": [0, -1, 0, 0, 0, -2], "mixed": [0, 1, -2, 0, -1, 2]}
    for mode in ("constant", "reflect", "edge", "wrap"):
        for name, pads in amounts.items():
            yield f"Pad-{mode}-{name}", single("Pad", X, pads, mode=mode, stretch=ALL)
        yield f"Pad-{mode}-axes", single("Pad", X, [2, 0, 1, 1], None, [-1, 1], mode=mode)
    for mode in ("reflect", "wrap"):
        expected = np.pad(X, [(0, 0), (7, 5), (0, 0)], mode)
        yield f"Pad-{mode}-wide", single("Pad", X, [0, 7, 0, 0, 5, 0], mode=mode, expected=expected)
    yield "Pad-value", single("Pad", X, amounts["grow"], Stored(f32(-np.inf)))
    yield "Pad-fed-value", single("Pad", X, amounts["mixed"], f32(2.5))
    yield "Pad-int", single("Pad", i64(1, 2), [1, 2], Stored(np.int64(2**60 + 1)))
    yield "Pad-crops-border", single("Pad", i64(1, 2, 3), [-4, 2], Stored(np.int64(9)), expected=i64(9))
    yield "Pad-empty", single("Pad", X[:, :0], amounts["grow"], Stored(f32(3)))
    yield "Pad-opset2", single("Pad", X, pads=amounts["grow"], value=1.5, opset=7)
    expected = np.pad(X, [(0, 1), (1, 2), (3, 0)], "edge")
    yield "Pad-opset1", single("Pad", X, paddings=amounts["grow"], mode="edge", opset=1, expected=expected)


def _sources():
    forms = {"value": numpy_helper.from_array(X), "value_float": 1.5, "value_floats": [1.0, 2.5]}
    for name, value in (forms | {"value_int": 7, "value_ints": [3, -4]}).items():
        yield f"Constant-{name}", single("Constant", **{name: value})
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (f32([5, 6]), i64([0, 1], [1, 2]))), [2, 3])
    yield "Constant-sparse", single("Constant", sparse_value=sparse, expected=f32([[0, 5, 0], [0, 0, 6]]))
    yield "ConstantOfShape", single("ConstantOfShape", [2, 3])
    yield "ConstantOfShape-scalar", single("ConstantOfShape", [], value=numpy_helper.from_array(i64(9)))
    yield "Shape", single("Shape", X, stretch=ALL)
    yield "Shape-part", single("Shape", X, start=-2, end=9)
    yield "Shape-scalar", single("Shape", f32(1))
    yield "Size", single("Size", X, stretch=ALL)
    ranges = {"up": i64(1, 11, 3), "down": np.array([9, 2, -2], np.int32), "empty": i64(5, 2, 1)}
    for name, numbers in (ranges | {"float": f32([0.5, 2.1, 0.25]), "whole-floats": f32([3, -3, -2])}).items():
        yield f"Range-{name}", single("Range", *map(Stored, numbers))


def _computed_shapes():
    """Exporters compute shapes with tensor ops, which must fold into symbolic sizes."""
    constants = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "first": i64(0), "rest": i64(-1)}
    length = [op("Shape", "x", "shape"), op("Gather", "shape two", "length"), op("Unsqueeze", "length first", "row")]
    chains = {
        "reshape": [op("Concat", "row rest", "new", axis=0), op("Reshape", "x new", "y")],
        "range": [op("Range", "one length two", "y")],
        "float-range": [
            *(op("Cast", name, name + "_float", to=TensorProto.FLOAT) for name in ("zero", "length", "one")),
            op("Range", "zero_float length_float one_float", "positions"),
            op("Mul", "x positions", "y"),
        ],
        "half": [op("Div", "row two", "half"), op("Slice", "x half row rest", "y")],
        "tail": [op("Div", "row two", "half"), op("Neg", "half", "start"), op("Slice", "x start row rest", "y")],
        "split": [
            op("Div", "row two", "half"),
            op("Sub", "row half", "other"),
            op("Concat", "half other", "parts", axis=0),
            op("Split", "x parts", "unused y", axis=2),
        ],
        "pad": [
            op("Mod", "row two", "odd"),
            op("Concat", "first odd", "pads", axis=0),
            op("Pad", "x pads _ rest", "y"),
        ],
        "filled": [op("ConstantOfShape", "shape", "y")],
        "scale": [op("Cast", "length", "count", to=TensorProto.FLOAT), op("Div", "x count", "y")],
        "expand": [
            op("Concat", "row rest rest rest", "asked", axis=0),
            op("Equal", "asked rest", "kept"),
            op("Where", "kept one asked", "new"),
            op("Expand", "x new", "y"),
        ],
    }
    for name, chain in chains.items():
        used = {name for node in length + chain for name in node.input}
        stored = {name: value for name, value in constants.items() if name in used}
        yield f"sizes-{name}", build(length + chain, {"x": X}, stored, "y", stretch=ALL)
