"""The PyTorch importer: modules, exported programs, .pt2 files and TorchScript, all by way of `torch.export`."""

from netfold.importers.torch.model import load
from netfold.importers.torch.opening import input_names

__all__ = ["input_names", "load"]
