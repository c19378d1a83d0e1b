"""How each canonical op is spelt in ONNX. Importing this fills the table."""

from netfold.exporters.onnx.rules import (  # noqa: F401
    activations,
    control,
    dynamic,
    layers,
    lookups,
    movement,
    numerics,
    pointwise,
    quantized,
    reductions,
    remainder,
    resize,
    sampling,
    sequences,
    windows,
)
