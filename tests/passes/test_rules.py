"""Every rule, on seeded instances with fixed and symbolic sizes, ordinary and special values."""

import pytest

from netfold.passes import STAGES
from tests.passes import arithmetic_cases, control_cases, movement_cases, recognition_cases
from tests.passes.drawing import Draw

CASES = arithmetic_cases.CASES | control_cases.CASES | movement_cases.CASES | recognition_cases.CASES
SEEDS = range(12)


def listed(column):
    return [
        pytest.param(name, build, id=f"{name}-{index}")
        for name, columns in CASES.items()
        for index, build in enumerate(columns[column])
    ]


def test_every_rule_has_cases_of_both_kinds():
    assert {rule.name for stage in STAGES for rule in stage.rules} == {name for name in CASES if all(CASES[name])}


@pytest.mark.parametrize(("name", "build"), listed(0))
def test_rule_fires_and_keeps_the_result(name, build):
    for seed in SEEDS:
        b = Draw(seed)
        _, fired = b.check(build(b))
        assert fired[name], f"seed {seed}: only {dict(fired)} fired"


@pytest.mark.parametrize(("name", "build"), listed(1))
def test_rule_leaves_a_lookalike_alone(name, build):
    for seed in SEEDS:
        b = Draw(seed)
        _, fired = b.check(build(b))
        assert not fired[name], f"seed {seed}"
