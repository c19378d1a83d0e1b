"""The README and the pages under docs/, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(name):
    return PAGES[name].read_text(encoding="utf-8")


def blocks(name, language):
    return [code for kind, code in _FENCE.findall(text_of(name)) if kind == language]


def all_blocks(name):
    """Each with its language, in order."""
    return _FENCE.findall(text_of(name))


def prose(name):
    return _FENCE.sub("", text_of(name))
