"""The ONNX importer. Opsets, `auto_pad`, negative axes and implicit broadcasts end here."""

from netfold.importers.onnx.model import load

__all__ = ["load"]
