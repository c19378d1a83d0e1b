"""The TFLite and circle exporters. Rules turn the canonical graph into builtin ops, which either schema can hold."""

from netfold.exporters.tflite.model import write

__all__ = ["write"]
