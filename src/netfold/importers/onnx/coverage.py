"""The page of supported ops. `python -m netfold.importers.onnx.coverage > docs/onnx-ops.md` writes it."""

from __future__ import annotations

from netfold.importers.onnx.converters import CONVERTERS

_INTRODUCTION = """\
# ONNX ops

netfold imports these {count} ops of the default domain, each with the meaning of the model's own opset. A model that
needs any other is refused with one error, which lists and counts them all. Ops that no output depends on are ignored.

Tensors may hold bool, integers of 8 to 64 bits, float16, bfloat16, float32 or float64.

A *structural input* decides the shape of a result, so it must be known when the model is loaded: an initializer, a
constant, or integer arithmetic on the sizes of other tensors. Those sizes may be symbolic, except in axes, steps,
scales and regions.

`python -m netfold.importers.onnx.coverage > docs/onnx-ops.md` writes this page from the importer's own table.

| Op | Structural inputs | Limits |
|---|---|---|
"""


def page() -> str:
    rows = (
        f"| {name} | {', '.join(f'`{role}`' for role in converter.structure)} | {converter.limits} |\n"
        for name, converter in sorted(CONVERTERS.items())
    )
    return _INTRODUCTION.format(count=len(CONVERTERS)) + "".join(rows)


if __name__ == "__main__":
    print(page(), end="")
