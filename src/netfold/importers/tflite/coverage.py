"""The page of supported ops. `python -m netfold.importers.tflite.coverage > docs/tflite-ops.md` writes it."""

from __future__ import annotations

from netfold.importers.coverage import table
from netfold.importers.tflite.converters import CONVERTERS

_INTRODUCTION = """\
# TFLite and circle ops

netfold imports these {count} ops. A model that needs more is refused with one error, which lists and counts what is
lacking. Ops that no output depends on are ignored. [Importing TFLite and circle](tflite.md) has the details.

Shapes, bounds and amounts may be computed at run time. Axes, permutations, strides and block sizes must be constant.

`python -m netfold.importers.tflite.coverage > docs/tflite-ops.md` writes this page from the importer's own table.

"""


def page() -> str:
    rows = ((name, "yes" if row.moves else "", row.limits) for name, row in CONVERTERS.items())
    return _INTRODUCTION.format(count=len(CONVERTERS)) + table(("Op", "Stays on quantised integers", "Limits"), rows)


if __name__ == "__main__":
    print(page(), end="")
