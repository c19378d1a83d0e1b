"""The PyTorch importer."""

from netfold.importers.torch.model import load

__all__ = ["load"]
