"""Running sums, extremes, determinants, and the ops that find a number of things which depends on data."""

import numpy as np

from tests.cases.building import I64_MAX, I64_MIN, Stored, build, f32, i64, integers, op, rand, single

NAN, INF = np.nan, np.inf


def _running():
    x = rand(0, 3, 4, 5)
    for exclusive, reverse in np.ndindex(2, 2):
        how = {"exclusive": exclusive, "reverse": reverse}
        yield f"cumsum_{exclusive}{reverse}", single("CumSum", x, Stored(np.int64(-2)), stretch=(0, 1), **how)
        expected = f32([[[2, 6, 24], [24, 12, 4]], [[1, 2, 6], [12, 4, 1]]][exclusive][reverse])
        operands = f32([2, 3, 4]), Stored(np.int32(0))
        yield f"cumprod_{exclusive}{reverse}", single("CumProd", *operands, opset=26, expected=expected, **how)
    yield "cumsum_int64_opset_11", single("CumSum", i64(2**53, 1, 1), Stored(np.int32(0)), opset=11)
    yield "cumsum_one_exclusive", single("CumSum", x[:1], Stored(np.int64(0)), exclusive=1)
    yield "cumsum_empty", single("CumSum", x[:0], Stored(np.int64(0)), exclusive=1, expected=x[:0])
    ones, counted = np.ones(2100, np.float16), np.arange(1, 2101).astype(np.float16)
    yield "cumsum_half", single("CumSum", ones, Stored(np.int64(0)), expected=counted)


def _extremes():
    x = np.round(rand(1, 3, 19, 5))  # with ties
    for kind in ("ArgMax", "ArgMin"):
        yield f"{kind}_opset_1", single(kind, x, opset=7, stretch=(0, 2))
        yield f"{kind}_last", single(kind, x, axis=-2, select_last_index=1, keepdims=0, stretch=(1,))
        yield f"{kind}_int32", single(kind, x.astype(np.int32), axis=2)
        yield f"{kind}_of_one", single(kind, x[:1], keepdims=0)
        yield f"{kind}_nan", single(kind, f32([[1, NAN, INF, NAN], [-INF] * 4]), axis=1, expected=np.int64([[1], [0]]))
    yield "ArgMax_large_integers", single("ArgMax", i64(I64_MAX - 1, I64_MAX, I64_MIN), expected=i64(1))
    yield "hardmax", single("Hardmax", x, axis=1, stretch=(1, 2))
    yield "hardmax_opset_11", single("Hardmax", x, opset=11)
    yield "hardmax_empty", single("Hardmax", x[:0], expected=x[:0])
    for largest in (0, 1):
        yield f"top_k_{largest}", single("TopK", x, [4], axis=1, largest=largest, outputs=2, stretch=(0, 1))
    yield "top_k_opset_1", single("TopK", x, k=5, opset=9, outputs=2)
    yield "top_k_opset_10", single("TopK", x, [1], axis=0, opset=10, outputs=2)
    yield "top_k_fed", single("TopK", x, i64(2), outputs=2)
    yield "top_k_none", single("TopK", x, [0], outputs=2)
    yield "top_k_int64", single("TopK", i64(I64_MIN, I64_MAX - 1, I64_MAX, 0), [4], outputs=2)
    expected = [f32([NAN, INF, 0, 0]), i64(2, 4, 0, 3)]
    yield "top_k_nan", single("TopK", f32([-0.0, -1, NAN, 0, INF]), [4], outputs=2, expected=expected)
    yield "det", single("Det", rand(2, 2, 3, 4, 4), stretch=(0,))
    yield "det_of_one", single("Det", rand(3, 1, 1), opset=11)


def _selections():
    x = np.round(rand(4, 3, 4, 5))
    yield "non_zero", single("NonZero", x, stretch=(1,))
    yield "non_zero_bool_opset_9", single("NonZero", x[0] > 0, opset=9)
    yield "non_zero_none", single("NonZero", x * 0)
    yield "non_zero_nan", single("NonZero", f32([-0.0, NAN, 0, 1e-40]))
    yield "non_zero_scalar", single("NonZero", f32(2), expected=np.zeros((0, 1), np.int64))
    ones = op("Shape", "x", "shape"), op("Expand", "one shape", "ones"), op("NonZero", "ones", "y")
    yield "non_zero_as_range", build(ones, {"x": rand(0, 6)}, {"one": f32(1)}, "y", stretch=(0,))
    nodes = op("NonZero", "x", "found"), op("Transpose", "found", "rows"), op("GatherND", "x rows", "y")
    yield "non_zero_then_gather", build([*nodes, op("Exp", "y", "z")], {"x": x}, {}, "z")
    yield "compress", single("Compress", x, np.array([True, False, True, True]), axis=-2)
    yield "compress_flat_and_short", single("Compress", x, rand(5, 17) > 0, opset=9)
    yield "compress_stored", single("Compress", x, Stored(np.array([False, True])), axis=0, stretch=(0, 2))
    yield "compress_none", single("Compress", x, np.zeros(5, bool), axis=2)
    for ascending in (0, 1):
        yield f"unique_{ascending}", single("Unique", x, sorted=ascending, outputs=4)
        slices = integers(6, -1, 1, 2, 9, 1, dtype=np.int64)
        yield f"unique_slices_{ascending}", single("Unique", slices, axis=-2, sorted=ascending, outputs=4)
    yield "unique_empty", single("Unique", f32([]), outputs=4, expected=[f32([]), i64(), i64(), i64()])


def _boxes():
    corners, scores = rand(7, 2, 30, 4), rand(8, 2, 3, 30)

    def suppression(*operands, **attributes):
        return single("NonMaxSuppression", *operands, **attributes)

    yield "nms", suppression(corners, scores, i64(9), f32([0.2]), f32([0.1]))
    yield "nms_centred", suppression(np.abs(corners), scores, [50], f32([0.3]), center_point_box=1, opset=10)
    yield "nms_default_overlap", suppression(corners, scores, [50], None, f32([-0.5]))
    yield "nms_no_limit_given", suppression(corners, scores)
    yield "nms_tied_scores", suppression(corners, np.round(scores), [I64_MAX], f32([0.1]), f32([0]))
    yield "nms_many", suppression(rand(9, 1, 300, 4), rand(10, 1, 2, 300), [70], f32([0.25]))
    yield "nms_no_boxes", suppression(corners[:, :0], scores[..., :0], [3], expected=np.zeros((0, 3), np.int64))


def cases():
    for family in (_running, _extremes, _selections, _boxes):
        yield from family()
