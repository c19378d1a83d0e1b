"""A function for each PyTorch op, and a family in each file. Importing this package fills the table."""

from netfold.importers.torch.converters import sizes
from netfold.importers.torch.table import CONVERTERS

__all__ = ["CONVERTERS", "sizes"]
