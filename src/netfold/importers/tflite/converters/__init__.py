"""Importing these modules fills the table."""

from netfold.importers.tflite.converters import (
    activations,
    arithmetic,
    control,
    detection,
    lookups,
    matrices,
    norms,
    recurrent,
    reductions,
    shapes,
    signals,
    slices,
    sources,
    windows,
)
from netfold.importers.tflite.table import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "arithmetic",
    "control",
    "detection",
    "lookups",
    "matrices",
    "norms",
    "recurrent",
    "reductions",
    "shapes",
    "signals",
    "slices",
    "sources",
    "windows",
]
