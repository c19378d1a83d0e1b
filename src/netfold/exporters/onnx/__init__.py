"""The ONNX exporter. Implicit broadcasts, biases, gains and opsets come back here."""

from netfold.exporters.onnx.model import write

__all__ = ["write"]
