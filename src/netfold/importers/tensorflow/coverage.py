"""The page of supported ops. `python -m netfold.importers.tensorflow.coverage > docs/tensorflow-ops.md` writes it."""

from __future__ import annotations

from netfold.importers.coverage import table
from netfold.importers.tensorflow.converters import CONVERTERS

_INTRODUCTION = """\
# TensorFlow ops

netfold imports these {count} ops. An attribute that a file leaves out has TensorFlow's default. Convolutions, pools
and norms take their channels first or last. A convolution or a pool between `SpaceToBatchND` and `BatchToSpaceND`
becomes a dilated one.

Tensors may hold bool, integers of 8 to 64 bits, float16, bfloat16, float32 or float64.

A *structural input* decides the shape of a result. Axes, strides and block sizes must be constants. Sizes, bounds and
paddings may also be computed from shapes, or fed at run time.

`python -m netfold.importers.tensorflow.coverage > docs/tensorflow-ops.md` writes this page from the importer's own
table.

"""


def page() -> str:
    rows = (
        (name, ", ".join(f"`{role}`" for role in converter.structure), converter.limits)
        for name, converter in CONVERTERS.items()
    )
    return _INTRODUCTION.format(count=len(CONVERTERS)) + table(("Op", "Structural inputs", "Limits"), rows)


if __name__ == "__main__":
    print(page(), end="")
