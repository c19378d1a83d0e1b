"""`netfold inspect --html` on this target."""

import pytest

from tests.page.models import contents_of, small, write_page

pytestmark = pytest.mark.full


def test_primitives_are_linked_and_rated(tmp_path):
    run = contents_of(write_page(small(), tmp_path, "--target=onednn"))["run"]
    assert all(kernel["boxes"] for kernel in run["kernels"]) and run["buffers"]
    assert any(kernel["runs_as"].startswith("primitive") and kernel["share"] for kernel in run["kernels"])
