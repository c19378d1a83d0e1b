import numpy as np
import pytest

import netfold as nf
from netfold.cli.labels import read_labels, top_classes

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
    assert labels("\n".join(names)).names == names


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
