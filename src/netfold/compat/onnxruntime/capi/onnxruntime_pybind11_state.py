"""ONNX Runtime's exceptions, as names for the netfold errors that are raised in their place."""

from netfold.compat.standing_in import lacking
from netfold.errors import InputError, ModelError, NetfoldError, UnsupportedError

Fail = RuntimeException = EngineError = EPFail = NetfoldError
InvalidArgument = InputError
InvalidGraph = InvalidProtobuf = NoModel = NoSuchFile = ModelError
NotImplemented = UnsupportedError


def __getattr__(name: str) -> object:
    raise lacking("onnxruntime.capi.onnxruntime_pybind11_state", name)
