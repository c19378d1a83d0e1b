"""Each expected row is class, score, top, left, bottom, right, worked out in the test."""

import itertools
import math
from dataclasses import astuple

import numpy as np
import pytest

import netfold as nf
from netfold.detection.boxes import Size
from netfold.detection.decoders import FAMILIES, family_named

WIDE = Size(height=64, width=160)


def check(kind, outputs, expected, size=WIDE):
    named = outputs if isinstance(outputs, dict) else {f"t{place}": array for place, array in enumerate(outputs)}
    found = [astuple(detection) for detection in family_named(kind).decode(named, size)]
    assert len(found) == len(expected), found
    np.testing.assert_allclose(found, expected, atol=1e-5)


def floats(*rows):
    return np.array(rows, np.float32)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_ssd_from_tflite_in_any_order(order):
    boxes = floats([[0.1, 0.2, 0.5, 0.9], [0.1, 0.2, 0.5, 0.8], [0, 0, 1, 1], [0, 0, 0.5, 0.5]])
    outputs = [boxes, floats([1, 0, 1, 0]), floats([0.6, 0.9, 0.3, 0.99]), floats(3)]
    # The model has suppressed what it wished to. The third is too weak, and the fourth lies beyond the count.
    check("ssd", [outputs[place] for place in order], [(0, 0.9, 0.1, 0.2, 0.5, 0.8), (1, 0.6, 0.1, 0.2, 0.5, 0.9)])


def test_ssd_with_one_slot_and_whole_numbers_goes_by_the_converters_orders():
    box, category, score, count = floats([[0.1, 0.2, 0.5, 0.9]]), floats([0]), floats([1]), floats(1)
    for outputs in ([box, category, score, count], [score, box, count, category]):
        check("ssd", outputs, [(0, 1, 0.1, 0.2, 0.5, 0.9)])


def test_ssd_in_rows_of_seven_ends_at_a_negative_id():
    rows = [[0, 17, 0.8, 0.1, 0.2, 0.3, 1.2], [-1, 0, 0, 0, 0, 0, 0], [0, 3, 0.9, 0, 0, 1, 1]]
    check("ssd", [floats([rows])], [(17, 0.8, 0.2, 0.1, 1, 0.3)])


@pytest.mark.parametrize("kind", ["yologeneric", "yolo-generic"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("fractions", [False, True])
def test_yolo_with_one_output(kind, transposed, fractions):
    rows = np.zeros((1, 9, 7), np.float32)
    rows[0, 2] = [40, 16, 32, 16, 0.1, 0.2, 0.7]
    rows[0, 5] = [120, 40, 16, 32, 0.9, 0.5, 0]
    rows[0, 6] = [122, 40, 16, 32, 0, 0.8, 0]  # shares 14/18 with a better box of another class
    rows[..., :4] /= [160, 64, 160, 64] if fractions else 1
    expected = [(0, 0.9, 24 / 64, 112 / 160, 56 / 64, 128 / 160), (2, 0.7, 8 / 64, 24 / 160, 24 / 64, 56 / 160)]
    check(kind, [rows if transposed else rows.transpose(0, 2, 1)], expected)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_yolo_with_anchors(order, channels_last):
    heads = [np.zeros((1, 255, 256 // stride, 320 // stride), np.float32) for stride in (8, 16, 32)]
    for head, anchor, row, column, fields, category in (
        (0, 1, 3, 30, [0.75, 0.25, 0.5, 0.5, 0.9], 7),  # centre (248, 24), size (19, 36)
        (1, 2, 10, 2, [0.5, 0.5, 0.25, 0.5, 0.8], 79),  # centre (40, 168), size (72 / 4, 146)
        (2, 0, 5, 6, [0.25, 0.75, 0.5, 0.25, 0.7], 0),  # centre (192, 192), size (142, 110 / 4)
        (2, 0, 0, 0, [0.5, 0.5, 0.5, 0.5, 0.44], 0),  # 0.44 × 0.9 is too weak
    ):
        heads[head][0, 85 * anchor : 85 * anchor + 5, row, column] = fields
        heads[head][0, 85 * anchor + 5 + category, row, column] = 0.9
    expected = [
        (7, 0.81, 6 / 256, 238.5 / 320, 42 / 256, 257.5 / 320),
        (79, 0.72, 95 / 256, 31 / 320, 241 / 256, 49 / 320),
        (0, 0.63, 178.25 / 256, 121 / 320, 205.75 / 256, 263 / 320),
    ]
    outputs = [heads[place].transpose(0, 2, 3, 1) if channels_last else heads[place] for place in order]
    check("yologeneric", outputs, expected, Size(256, 320))
    with pytest.raises(nf.ModelError, match="sigmoid"):
        check("yologeneric", [head - 3 for head in outputs], [], Size(256, 320))


def test_yolox():
    rows = np.zeros((1, 8 * 20 + 4 * 10 + 2 * 5, 7), np.float32)
    rows[0, 2 * 20 + 3] = [0.5, 0, math.log(2), 0, 0.9, 0.1, 1]  # centre (28, 16), size (16, 8)
    rows[0, 160 + 3 * 10 + 1] = [0, 0.5, 0, 0, 0.8, 1, 0]  # centre (16, 56), size (16, 16)
    rows[0, 200 + 5 + 3] = [0.25, 0, 0, math.log(1.5), 0.9, 0.5, 0]  # centre (104, 32), size (32, 48)
    rows[0, 0] = [0, 0, 1000, 1000, 0.6, 0.6, 0]
    expected = [
        (1, 0.9, 12 / 64, 20 / 160, 20 / 64, 36 / 160),
        (0, 0.8, 48 / 64, 8 / 160, 1, 24 / 160),
        (0, 0.45, 8 / 64, 88 / 160, 56 / 64, 120 / 160),
    ]
    check("yolox", [rows], expected)
    with pytest.raises(nf.ModelError, match="N = 84 cells"):
        check("yolox", [rows], [], Size(64, 64))


def test_yolonas_ends_at_a_negative_class():
    rows = floats([0, 16, 8, 80, 48, 0.5, 3], [0, 16, 8, 80, 40, 0.7, 0], [0, 0, 0, 9, 9, 1, -1], [0, 0, 0, 9, 9, 1, 2])
    check("yolonas", [rows], [(0, 0.7, 0.125, 0.1, 0.625, 0.5), (3, 0.5, 0.125, 0.1, 0.75, 0.5)])
    check("yolonas", [rows[:0]], [])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_dfine(order):
    boxes = floats([[16, 8, 80, 48], [16, 8, 80, 40], [-8, 56, 32, 70]])
    outputs = [np.array([[1, 0, 1]]), boxes, floats([0.5, 0.7, 0.6])]
    check("dfine", [outputs[place] for place in order], [(0, 0.7, 0.125, 0.1, 0.625, 0.5), (1, 0.6, 0.875, 0, 1, 0.2)])


@pytest.mark.parametrize("columns", [4, 6])
@pytest.mark.parametrize("step", [1, -1])
def test_rfdetr(columns, step):
    boxes = floats([[0.5, 0.25, 0.2, 0.1], [0.2, 0.7, 0.2, 0.4], [0.8, 0.8, 0.1, 0.1]])
    logits = np.full((1, 3, columns), -100, np.float32)
    logits[..., :4] = np.log([[1, 1, 2, 6], [1, 7, 1, 1], [7, 1, 1, 1]]) + 200
    check("rfdetr", [boxes, logits][::step], [(0, 0.7, 0.5, 0.1, 0.9, 0.3), (2, 0.6, 0.2, 0.4, 0.3, 0.6)])


def suppressed(boxes, scores):
    return [np.arange(len(boxes))[None], floats(boxes), floats(scores)]


def test_separate_boxes_far_from_the_origin_both_stay():
    """Were their corners taken for widths, they would overlap by 0.8."""
    outputs = suppressed([[120, 48, 128, 56], [130, 48, 138, 56]], [0.9, 0.8])
    check("dfine", outputs, [(0, 0.9, 0.75, 0.75, 0.875, 0.8), (1, 0.8, 0.75, 130 / 160, 0.875, 138 / 160)])


def test_a_suppressed_box_suppresses_no_other():
    """Neighbours share 60/140 = 0.43, and the ends 20/180."""
    outputs = suppressed([[0, 0, 100, 32], [40, 0, 140, 32], [80, 0, 180, 32]], [0.9, 0.8, 0.7])
    check("dfine", outputs, [(0, 0.9, 0, 0, 0.5, 0.5), (2, 0.7, 0, 0.4, 0.5, 0.9)], Size(64, 200))


def test_only_the_best_twenty_real_boxes_stay():
    boxes = [[4 * place, 0, 4 * place + 2, 32] for place in range(30)] + [[0, 40, np.nan, 50], [200, 0, 210, 9]]
    outputs = suppressed(boxes, [0.5 + place / 100 for place in range(32)])
    check("dfine", outputs, [(n, 0.5 + n / 100, 0, n / 40, 0.5, n / 40 + 1 / 80) for n in range(29, 9, -1)])


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
@pytest.mark.parametrize("shapes", [[(1, 1000)], [()], [(2, 9, 7)], [(1, 5, 3)] * 2, [(1, 5)] * 3, [(1, 5)] * 4, []])
def test_outputs_of_another_kind_are_refused(family, shapes):
    with pytest.raises(nf.ModelError, match=f"the type {family.name} gives .* but this one gives"):
        check(family.name, [np.zeros(shape, np.float32) for shape in shapes], [])


@pytest.mark.parametrize("count", [300, 100, 3])
@pytest.mark.parametrize("category", [56, 1, 0])
@pytest.mark.parametrize("fractions", [False, True])
def test_yolo_from_end_to_end(count, category, fractions):
    rows = np.zeros((1, count, 6), np.float32)
    rows[0, :3] = [[16, 8, 80, 48, 0.9, category], [16, 8, 80, 40, 0.7, 0], [0, 0, 9, 9, 0.1, category]]
    rows[..., :4] /= [160, 64, 160, 64] if fractions else 1
    check("yolo-generic", [rows], [(category, 0.9, 0.125, 0.1, 0.75, 0.5), (0, 0.7, 0.125, 0.1, 0.625, 0.5)])


@pytest.mark.parametrize(("count", "scores"), [(210, (0, 1)), (210, (0.9, 0)), (300, (0.1, 0.8)), (300, (0.9, 1e-6))])
def test_a_plain_head_of_two_classes_is_not_taken_for_one_from_end_to_end(count, scores):
    rows = np.zeros((1, count, 6), np.float32)
    rows[0, 0] = [32, 16, 48, 32, *scores]
    check("yolo-generic", [rows], [(np.argmax(scores), max(scores), 0, 0.05, 0.5, 0.35)])


@pytest.mark.parametrize("classes", [1, 2, 80])
@pytest.mark.parametrize(("count", "elsewhere"), [(3 * 210, 0), (210, 0.3), (100, 0.3)])
def test_yolo_with_objectness(classes, count, elsewhere):
    """The frame has 210 cells. YOLOv5 has three boxes for each, and a decoded YOLOX one."""
    rows = np.zeros((1, count, 5 + classes), np.float32)
    rows[..., 5:] = elsewhere
    rows[0, 7, [0, 1, 2, 3, 4, -1]] = [40, 16, 32, 16, 0.9, 0.8]
    rows[0, 9, [0, 1, 2, 3, 4, -1]] = [120, 40, 16, 32, 0.1, 0.99]
    for kind in ("yolo-generic", "yolox")[: 1 + (count == 210)]:
        check(kind, [rows], [(classes - 1, 0.72, 0.125, 0.15, 0.375, 0.35)])
        assert family_named(kind).candidates({"rows": rows}, WIDE).class_count == classes


def test_a_short_list_whose_scores_are_all_raised_has_no_objectness():
    rows = np.zeros((1, 300, 84), np.float32)
    rows[0, :, 30] = 0.1
    rows[0, 7, [0, 1, 2, 3, 19]] = [0.25, 0.25, 0.2, 0.25, 0.9]
    check("yolo-generic", [rows], [(15, 0.9, 0.125, 0.15, 0.375, 0.35)])


def test_a_small_frame_has_fewer_candidates_than_classes():
    head = np.zeros((1, 84, 21), np.float32)
    head[0, [0, 1, 2, 3, 60], 2] = [16, 16, 8, 16, 0.9]
    check("yolo-generic", [head], [(56, 0.9, 0.25, 0.375, 0.75, 0.625)], Size(32, 32))


@pytest.mark.parametrize(
    ("kind", "shape", "row", "problem"),
    [
        ("yolo-generic", (1, 210, 7), [40, 16, 32, 16, -3, 0.5, -2], "sigmoid"),
        ("yolo-generic", (1, 300, 8), [16, 8, 80, 48, 0.9, 56, 0.1, 0.2], "from 0 to 56"),
        ("yolo-generic", (1, 100, 7), [40, 16, 32, 16, 0.9, 0, 0.8], "may be an objectness"),
        ("yolo-generic", (1, 100, 6), [16, 8, 80, 48, 0.9, 0], "may be corners"),
        ("yolo-generic", (1, 210, 7), [0.5, 0.5, -0.7, 0.2, 0.9, 0.1, 0], "negative sizes"),
        ("yolox", (1, 210, 7), [0, 0, 0, 0, 3, 2, -1], "sigmoid"),
        ("yolonas", (9, 7), [0, 16, 8, 80, 48, 56, 0.9], "from 0 to 56"),
        ("yolonas", (9, 7), [0, 16, 8, 80, 48, 1, 0.9], "not whole"),
        ("ssd", (1, 1, 9, 7), [0, 3, 80, 0.1, 0.1, 0.5, 0.5], "from 0 to 80"),
    ],
)
def test_a_head_of_another_meaning_is_refused(kind, shape, row, problem):
    rows = np.zeros(shape, np.float32)
    rows[..., 5, :] = row
    with pytest.raises(nf.ModelError, match=problem):
        check(kind, [rows], [])


def test_boxes_may_be_pixels_or_fractions_in_any_family():
    expected = [(1, 0.75, 0.125, 0.1, 0.75, 0.5)]
    check("yolonas", [floats([0, 0.1, 0.125, 0.5, 0.75, 0.75, 1])], expected)
    check("dfine", [np.array([[1]]), floats([[0.1, 0.125, 0.5, 0.75]]), floats([0.75])], expected)
    check("ssd", [floats([[8, 16, 48, 80]]), floats([1]), floats([0.75]), floats(1)], expected)
    check("rfdetr", [floats([[48, 28, 64, 40]]), floats([[0.125, 0.125, 0.75]])], expected)
