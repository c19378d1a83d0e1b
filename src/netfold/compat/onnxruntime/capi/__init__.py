"""The place from which programs import ONNX Runtime's exceptions."""

from netfold.compat.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
