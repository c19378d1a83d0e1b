import numpy as np
import pytest

import netfold as nf
from netfold.data.classes import top_classes
from netfold.data.labels import read_labels
from netfold.data.labels.readings import ClassZero

NAMES = ["tench, Tinca tinca", "café au lait", "7 iron"]


@pytest.fixture
def labels(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
        return read_labels(tmp_path / "labels.txt")

    return read


@pytest.mark.parametrize(
    "form",
    [
        "{0}\n{1}\n{2}",
        "\ufeff{0}\r\n{1}\r\n{2}\r\n\r\n",
        "0 {0}\n1 {1}\n2 {2}\n",
        "2: {2}\n0: {0}\n1: {1}\n",
        "  1\t{0}\n  2\t{1}\n  3\t{2}\n",
        'index,name\n0,"{0}"\n1,{1}\n2,{2}\n',
        "{{0: '{0}',\n 1: '{1}',\n 2: '{2}'}}",
        "My classes;;\n;;\nindex;name;\n0;{0};\n1;{1};\n2;{2};\n",
        "0.0,{0}\n1.0,{1}\n2.0,{2}\n",
        'name,index\r\n{2},2\r\n"{0}",0\r\n{1},1\r\n',
        '{{"{1}": 1, "{0}": 0, "{2}": 2}}',
        '["{0}", "{1}", "{2}"]',
        '{{"id2label": {{"0": "{0}", "1": "{1}", "2": "{2}"}}}}',
    ],
)
def test_label_files_are_read_as_people_save_them(labels, form):
    assert labels(form.format(*NAMES)).for_classes(3) == NAMES


@pytest.mark.parametrize(
    "names", [["0", "1", "2"], ["1 euro", "2 euro", "5 euro"], ["none", "1 finger"], ["class 1", "class 0"]]
)
def test_names_that_start_with_numbers_are_kept(labels, names):
    assert labels("\n".join(names)).for_classes(len(names)) == names


def test_numbers_from_one_may_leave_out_the_background(labels):
    assert labels("1 cat\n2 dog\n").for_classes(3)[1:] == ["cat", "dog"]
    assert labels("cat\ndog\n").for_classes(3) is None


@pytest.mark.parametrize(("text", "encoding", "cause"), [("\n", "utf-8", "empty"), ("é", "utf-16", "not UTF-8")])
def test_an_unreadable_file_is_named(labels, text, encoding, cause):
    with pytest.raises(nf.InputError, match=rf"labels\.txt is {cause}"):
        labels(text, encoding)


def test_only_logits_go_through_a_softmax(labels):
    shares = np.array([[0.25, 0.75], [0.9, 0.1]])
    for scores in (shares, np.log(shares)[..., None, None] + 3):
        name, samples = top_classes({"features": np.ones((2, 9)), "scores": scores}, labels("cat\ndog"), 1)
        assert name == "scores"
        assert [(best.label, round(best.probability, 6)) for (best,) in samples] == [("dog", 0.75), ("cat", 0.9)]


@pytest.mark.parametrize(
    "form",
    [
        "Labels\n{0}\n{1}\n{2}\n",
        "ImageNet classes\n{0}\n{1}\n{2}\n",
        "My things:\n\n{0}\n{1}\n{2}\n",
        "My things\n=====\n{0}\n{1}\n{2}\n",
        'A report\n""\n"{0}"\n{1}\n{2}\n',
        "# Exported: 2024-01-07\n{0}\n\n{1}\n{2}\n",
        "???\n{0}\n{1}\n{2}\n",
        "0 background\n1 {0}\n2 {1}\n3 {2}\n",
        "1. {0}\n2. {1}\n3. {2}\n",
        "{0} 0\n{2} 2\n{1} 1\n",
        "n01440764 {0}\nn01443537 {1}\nn01484850 {2}\n",
        "0,{0}\n1,{1}\n2,{2}\n,\n",
        '0, "{0}"\n1, "{1}"\n2, "{2}"\n',
        "```csv\nsep=;\n0;{0}\n1;{1}\n2;{2}\n```\n",
        'index,mid,display_name\n0,/m/9,"{0}"\n1,/m/5,{1}\n2,/m/2,{2}\n',
        ',name,count\n0,"{0}",3\n1,{1},2\n2,{2},1\n',
        'name,images\n"{0}",300\n{1},20\n{2},100\n',
        "label;name\n2;{2}\n0;{0}\n1;{1}\n",
        "{2};2;new\n{0};0;old\n{1};1;old\n",
        "1: {0}\n2: {1}\n13: {2}\n",
        "path: ../set\ntrain: images\nnames:\n  1: {1}\n  0: {0}\n  2: {2}  # rare\n",
        "train: a\nnc: 3\nnames: ['{0}',\n        '{1}', {2}]\n",
        "names:\n- {0}\n- {1}\n- {2}\nnc: 3\n",
        "- {0}\n- {1}\n- {2}\n",
        "names = ['{0}', '{1}', '{2}']",
        "'{0}',\n'{1}',\n'{2}'\n",
        '// exported\n{{"label2id": {{"{1}": "1", "{0}": "0", "{2}": "2",}}}}',
        '{{"epoch": 3, "class_to_idx": {{"{2}": 2, "{1}": 1, "{0}": 0}}}}',
        '{{"0": ["n01440764", "{0}"], "1": ["n01443537", "{1}"], "2": ["n01484850", "{2}"]}}',
        '{{"categories": [{{"id": 2, "name": "{1}"}}, {{"id": 1, "name": "{0}"}}, {{"id": 3, "name": "{2}"}}]}}',
        'item {{\n name: "/m/1"\n id: 1\n display_name: "{0}"\n}}\nitem {{ id: 2 name: "{1}" }}\n'
        "item {{ id: 3 name: '{2}' }}",
    ],
)
def test_the_models_count_chooses_the_reading(labels, form):
    assert labels(form.format(*NAMES)).for_classes(3) == NAMES


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cat\n\ndog\n", ["cat", "(class 1)", "dog"]),
        ("\ncat\ndog\n", ["(class 0)", "cat", "dog"]),
        ("0 cat\n1\n2 dog\n", ["cat", "(class 1)", "dog"]),
        ("1 cat\n3 dog\n", ["cat", "(class 1)", "dog"]),
        ("???\ncat\n???\n", ["???", "cat", "???"]),
        ("1 euro\n2 euros\n", ["1 euro", "2 euros"]),
        ("none\n1 euro\n2 euro\n", ["none", "1 euro", "2 euro"]),
        ("1 cent\n2 cent\n1 euro\n", ["1 cent", "2 cent", "1 euro"]),
        ("1 euro\n5 pounds\n20 yen\n", ["1 euro", "5 pounds", "20 yen"]),
        ("2 euro,1\n1 euro,0\n", ["1 euro", "2 euro"]),
        ("4:3\n16:9\n1:1\n", ["4:3", "16:9", "1:1"]),
        ("first class\neconomy\n", ["first class", "economy"]),
        ('"\n#\n,\n"\n', ['"', "#", ",", '"']),
        ("[PAD]\n[UNK]\n", ["[PAD]", "[UNK]"]),
        ('cat\n"big\ndog"\n', ["cat", "big\ndog"]),
        ("cat, dog, eel", ["cat", "dog", "eel"]),
        ("0,cat,pet\n1,eel,fish\n", ["cat,pet", "eel,fish"]),
        ("0,cat,Remarks\n1,dog,seen\n2,eel,seen\n3,fox,seen\n", ["cat", "dog", "eel", "fox"]),
        ("names: [no, on, 1.0, 010, null]", ["no", "on", "1.0", "010", "null"]),
        ('{"0": 0, "1": 1, "10": 2, "2": 3}', ["0", "1", "10", "2"]),
        ('{"2": 0, "0": 1, "1": 2}', ["2", "0", "1"]),
        ('{"1 euro": 1, "2 euro": 0}', ["2 euro", "1 euro"]),
        ("1E+00,big\xa0dog\n0E+00,cat\n", ["cat", "big dog"]),
        ("cafe\u0301\ntea\n", ["café", "tea"]),
    ],
)
def test_each_name_reaches_its_class(labels, text, names):
    assert labels(text).for_classes(len(names)) == names


@pytest.mark.parametrize(
    "text", ["label\ncat\ndog", "ant\nbee\ncat\ndog", "cat\ndog\n\n", "nc: 2\nnames: [a, b]\nval: c"]
)
def test_a_file_for_another_count_is_not_stretched(labels, text):
    assert labels(text).for_classes(3) is None


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("coin\n1 euro\n2 pounds\n", "two ways: class 0 is unnamed with .*, but 'coin' with"),
        ("0,2\n1,0\n2,1\n", "two ways: class 0 is '2' with .*, but '1' with"),
        ("9,eel\n1,cat\n4,dog\n", "two ways: class 0 is 'cat' with .*, but 'eel' with"),
        ("0,cat\n1,dog\n1,eel\n", "number 1 to both 'dog' and 'eel'"),
        ("0 ant\n1 bee\n2 cat\nand\n7 dog\n", "not 'and'"),
        ("0,cat\ndog\n2,eel\n", "not 'dog'"),
        ('{"0": "cat", "0": "dog", "2": "eel"}', "key '0' twice"),
        ("nc: 3\nnames: [cat, dog]\n", "nc: 3, but has 2"),
        ('["cat",\n"dog",\n"eel"', "not valid JSON or YAML .*line 3"),
        ('{"mean": [1, 2, 3], "size": 224, "crop": true}', "holds no names"),
        (",0\n,1\n,2\n", "empty of names"),
    ],
)
def test_a_doubtful_file_stops_with_the_cause(labels, text, problem):
    with pytest.raises(nf.InputError, match=rf"labels\.txt .*{problem}"):
        labels(text).for_classes(3)


def test_cocos_ids_fit_each_way_in_which_models_count_them(labels):
    ids = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
    coco = labels("".join(f"{number} thing{number}\n" for number in ids))
    assert [coco.for_classes(count).index("thing13") for count in (80, 90, 91)] == [11, 12, 13]


@pytest.mark.parametrize(
    ("text", "zero", "outcome"),
    [
        ("1 cat\n2 dog\n", ClassZero.OBJECT, "dog"),
        ("1 cat\n2 dog\n", ClassZero.BACKGROUND, "cat"),
        ("???\ncat\ndog\n", ClassZero.OBJECT, "dog"),
        ("background\ncat\ndog\n", ClassZero.BACKGROUND, "cat"),
        ("Classes\ncat\ndog\n", ClassZero.UNKNOWN, "dog"),
        ("1: cat\n2: dog\n13: eel\n", ClassZero.UNKNOWN, "cat"),
    ],
)
def test_a_detector_that_shows_no_count_is_named_by_its_convention(labels, text, zero, outcome):
    assert labels(text).for_detections({1}, None, zero) == {1: outcome}


@pytest.mark.parametrize(
    ("text", "count", "problem"),
    [
        ("1 cat\n2 dog\n", None, "class 1 is 'cat' with .*, but 'dog' with"),
        ("cat\n\ndog\n", None, "class 1 is 'dog' with blank lines skipped, but unnamed with"),
        ("cat\n", None, "found class 1"),
        ("cat\ndog\n", 80, "the model has 80 classes"),
    ],
)
def test_a_detectors_names_are_not_guessed(labels, text, count, problem):
    with pytest.raises(nf.InputError, match=problem):
        labels(text).for_detections({1}, count, ClassZero.UNKNOWN)
