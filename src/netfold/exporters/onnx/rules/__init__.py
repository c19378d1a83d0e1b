"""How each canonical op is spelt in ONNX. Importing this fills the table."""

from netfold.exporters.onnx.rules import activations, control, layers, movement, pointwise, reductions, resize, windows

__all__ = ["activations", "control", "layers", "movement", "pointwise", "reductions", "resize", "windows"]
