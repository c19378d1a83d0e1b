"""The ONNX importer. Opsets, `auto_pad`, negative axes and implicit broadcasts end here.

`converts` registers an importer for an op, which is given a `Layer`.
"""

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.model import load
from netfold.importers.onnx.remainder import OnnxRemainder
from netfold.importers.onnx.table import converts
from netfold.importers.structure import DeclinedError

__all__ = ["DeclinedError", "Layer", "OnnxRemainder", "converts", "load"]
