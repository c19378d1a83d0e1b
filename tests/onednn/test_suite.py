"""The models of the speed suite on `onednn`, against ONNX Runtime running each node as written."""

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from benchmarks.harness import shapes_of
from benchmarks.onednn import compare_layers, summary
from netfold.runtime.executable import StepInfo
from netfold.verification.peers import open_onnxruntime
from tests.models.test_suite import OTHER_FEEDS, check, models

pytestmark = pytest.mark.full


@pytest.mark.parametrize("model", models(zoo.SUITE))
def test_a_model_is_right_and_primitives_do_its_products(model):
    oracle, feeds = open_onnxruntime(model.path(), optimise=False), model.feeds()
    program = nf.compile(model.path(), "onednn", threads=2, shapes=shapes_of(feeds))
    check(program, oracle, feeds)
    steps = program.describe(feeds).steps
    assert sum(step.flops for step in steps if step.primitive) > 0.95 * sum(step.flops for step in steps)
    if model.name in OTHER_FEEDS:
        program = nf.compile(model.path(), "onednn", threads=1)
        for some in (feeds, OTHER_FEEDS[model.name](np.random.default_rng(0))):
            check(program, oracle, some)


def test_the_comparison_adds_up_the_steps_of_a_layer():
    def step(kernel, origin, seconds, primitive=""):
        return StepInfo(kernel, origin, 0, True, primitive), seconds

    cpu = [step("conv+clip", "a", 2), step("conv", "b", 5), step("copy", "c", 1)]
    onednn = [step("conv", "a", 3, "jit"), step("clip", "a", 1), step("conv", "b", 4, "gemm")]
    rows = summary(compare_layers({"cpu": [cpu], "onednn": [onednn]}))
    assert [tuple(vars(row).values()) for row in rows] == [
        ("conv (2)", "", 7, 8),
        ("other (1)", "", 1, 0),
        ("a", "jit, generated", 2, 4),
        ("b", "gemm", 5, 4),
    ]
