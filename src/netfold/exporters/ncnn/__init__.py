"""The ncnn exporter. Rules turn the canonical graph into layers, which are written as a .param and a .bin file."""

from netfold.exporters.ncnn.model import write

__all__ = ["write"]
