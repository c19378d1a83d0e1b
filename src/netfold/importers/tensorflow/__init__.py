"""The TensorFlow importer. Layouts, SAME padding, masks, control edges and function libraries end here."""

from netfold.importers.tensorflow.model import input_names, load

__all__ = ["input_names", "load"]
