"""A function for each ONNX op, and a family in each file. Importing this package fills the table."""

from netfold.importers.onnx.converters import (
    activations,
    arithmetic,
    indexing,
    lookups,
    matrices,
    norms,
    random,
    recurrent,
    reductions,
    resize,
    selection,
    shapes,
    sources,
    windows,
)
from netfold.importers.onnx.table import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "arithmetic",
    "indexing",
    "lookups",
    "matrices",
    "norms",
    "random",
    "recurrent",
    "reductions",
    "resize",
    "selection",
    "shapes",
    "sources",
    "windows",
]
