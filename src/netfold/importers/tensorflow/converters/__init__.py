"""A function for each TensorFlow op, and a family in each file. Importing this package fills the table."""

from netfold.importers.tensorflow.converters import arithmetic, control, tensor_lists
from netfold.importers.tensorflow.table import CONVERTERS

__all__ = ["CONVERTERS", "arithmetic", "control", "tensor_lists"]
