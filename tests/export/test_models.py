"""The real models come out no larger, and answer the same at every size."""

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from netfold.verification.comparison import compare_outputs
from netfold.verification.peers import open_onnxruntime

pytestmark = pytest.mark.full


def other_sizes(name):
    random = np.random.default_rng(0)
    if name == "ocr-det":
        return [{"x": zoo.scanned_page(random, *size)} for size in ((96, 224), (160, 352))]
    if name == "ocr-rec":
        return [
            {"x": random.standard_normal((batch, 3, 48, width), np.float32)} for batch, width in ((2, 37), (1, 411))
        ]
    if name == "minilm":
        sentences = (random.integers(1000, 30000, shape) for shape in ((1, 1), (3, 7), (1, 512)))
        return [{"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids} for ids in sentences]
    return [{"bytes": random.integers(0, 256, (3, 2048), np.int32)}] if name == "magika" else []


@pytest.mark.rotates(one_in=3)
@pytest.mark.parametrize("name", zoo.SUITE)
def test_a_model_converts(name, tmp_path):
    model, path = zoo.SUITE[name], tmp_path / "out.onnx"
    report = nf.export(model.path(), path, feeds=model.feeds())
    assert "ONNX Runtime" in report.check.subject and "ONNX Runtime" in report.check.oracle
    assert sum(report.ops_after.values()) <= sum(report.ops_before.values())
    nf.export(model.path(), tmp_path / "out.nf", check=False)
    source, runs = (
        open_onnxruntime(model.path(), optimise=False),
        (open_onnxruntime(path), nf.compile(tmp_path / "out.nf")),
    )
    for feeds in (model.feeds(1), *other_sizes(name)):
        expected = source.run(feeds)
        assert [str(each) for run in runs for each in compare_outputs(run.run(feeds), expected) if not each.ok] == []
