"""The table of functions in docs/ncnn.md. `python -m netfold.exporters.ncnn.coverage` prints it."""

from __future__ import annotations

from collections.abc import Iterable

from netfold.exporters.ncnn.rules import activations, pads, pointwise, pools, resizes


def table() -> str:
    own = pointwise.OWN_LAYERS | {name: layer for name, (layer, _) in activations.LAYERS.items()}
    rows: dict[str, Iterable[str]] = {
        "UnaryOp": pointwise.UNARY,
        "BinaryOp": pointwise.BINARY,
        "A layer of its own": (f"{name} ({layer})" for name, layer in own.items()),
        "Inside a convolution or InnerProduct": activations.FUSED,
        "Reduction": pools.REDUCTIONS,
        "Padding": pads.MODES,
        "Interp": resizes.MODES,
    }
    lines = (f"| {where} | {', '.join(sorted(names))} |\n" for where, names in rows.items())
    return "| In ncnn | Functions and modes |\n|---|---|\n" + "".join(lines)


if __name__ == "__main__":
    print(table(), end="")
