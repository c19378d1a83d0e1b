"""Importing TFLite and circle files."""

from netfold.importers.tflite.model import input_names, interface_scales, load

__all__ = ["input_names", "interface_scales", "load"]
