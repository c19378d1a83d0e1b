"""The manual's tables of ops are the code's."""

import pytest

from scripts.op_tables import DOCS, PAGES, updated

pytestmark = pytest.mark.full


@pytest.mark.parametrize("page", PAGES)
def test_the_page_is_current(page):
    assert (DOCS / page).read_text(encoding="utf-8") == updated(page), "run `python -m scripts.op_tables`"
