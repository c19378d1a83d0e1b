"""Runs the tutorial on its real model, and holds it to the output that it shows."""

import re
import shlex

import pytest

from netfold.cli import main
from tests.manual.pages import all_blocks

pytestmark = pytest.mark.full

VERSION = re.compile(r"\d+\.\d+\.\d+")
FRACTION = re.compile(r"-?\d+\.\d+(?:e-\d+)?")


def is_shown_as(line, shown):
    """Words and counts are exact. Fractions may differ in their last digits, and so may any rounding error."""
    line, shown = VERSION.sub("", line), VERSION.sub("", shown)
    numbers = [list(map(float, FRACTION.findall(text))) for text in (line, shown)]
    is_alike = FRACTION.sub("", line).split() == FRACTION.sub("", shown).split()
    return is_alike and numbers[0] == pytest.approx(numbers[1], rel=0.03, abs=2e-5)


def test_the_tutorial_gives_the_output_that_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    compared, output = 0, ""
    for language, block in all_blocks("tutorial.md"):
        if language == "text":
            printed = iter(output.splitlines())
            for shown in (line for line in block.splitlines() if line != "..."):
                assert any(is_shown_as(line, shown) for line in printed), f"{shown}\nis not in\n{output}"
            compared += 1
        elif language == "python":
            exec(block, {})
        elif not block.startswith("pip install"):
            assert main(shlex.split(block)[1:]) == 0
        output = capsys.readouterr().out
    assert compared == 5
