"""The manual's table is the code's."""

from pathlib import Path

from netfold.exporters.ncnn import coverage


def test_the_table_of_functions_is_current():
    assert f"\n\n{coverage.table()}\n" in (Path(__file__).parents[2] / "docs" / "ncnn.md").read_text(encoding="utf-8")
