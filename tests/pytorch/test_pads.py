"""`F.pad` against eager PyTorch, over rank, mode, sign and value."""

import pytest

pytest.importorskip("torch")

import netfold as nf
from tests.torch_cases import assert_matches
from tests.torch_cases.pads import MODES, drawn_pad

pytestmark = pytest.mark.full
SEEDS = range(120)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pad_matches_pytorch_exactly(seed):
    case = drawn_pad(seed).case.prepare()
    assert {node.op.name for node in case.graph.nodes} == {"pad"}
    assert_matches(nf.compile(case.graph, threads=1).run(case.feeds).values(), case.expected, tolerance=0)


def test_the_seeds_reach_every_rank_mode_sign_and_value():
    pads = [drawn_pad(seed) for seed in SEEDS]
    assert {len(pad.shape) for pad in pads} == {1, 2, 3, 4, 5}
    assert len({(pad.mode, min(pad.amounts) < 0, max(pad.amounts) > 0) for pad in pads}) == 3 * len(MODES)
    assert len({pad.value for pad in pads}) == 5
