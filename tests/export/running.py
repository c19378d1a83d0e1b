"""Running a model, with its outputs in order."""

import netfold as nf
from netfold.verification.peers import open_onnxruntime


def on_ref(source, feeds):
    return list(nf.compile(source, "ref").run(feeds).values())


def in_onnx_runtime(model, feeds, source=None):
    """With its optimiser off. None if it lacks the element types of `model`, and cannot run `source` either."""
    try:
        return list(open_onnxruntime(model, optimise=False).run(feeds).values())
    except nf.UnsupportedError as error:
        lacks_type = "NOT_IMPLEMENTED" in str(error) or "numpy" in str(error).lower()
        if source is None or not lacks_type:
            raise
        try:
            in_onnx_runtime(source, feeds)
        except nf.UnsupportedError:
            return None
        raise
