"""A function for each TensorFlow op, and a family in each file. Importing this package fills the table."""

from netfold.importers.tensorflow.converters import (
    activations,
    arithmetic,
    control,
    lookups,
    matrices,
    quantization,
    reductions,
    resize,
    selection,
    shapes,
    slices,
    sources,
    tensor_lists,
    windows,
)
from netfold.importers.tensorflow.table import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "arithmetic",
    "control",
    "lookups",
    "matrices",
    "quantization",
    "reductions",
    "resize",
    "selection",
    "shapes",
    "slices",
    "sources",
    "tensor_lists",
    "windows",
]
