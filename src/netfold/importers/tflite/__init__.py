"""Importing TFLite and circle files."""

from netfold.importers.tflite.model import input_names, load

__all__ = ["input_names", "load"]
