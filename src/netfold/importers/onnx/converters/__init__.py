"""A function for each ONNX op, and a family in each file. Importing this package fills the table."""

from netfold.importers.onnx.table import CONVERTERS as CONVERTERS
from netfold.ir.tables import import_families

import_families(__name__)
