"""The counted cases that must fail on each target, with the reason."""

_EVERYWHERE = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts ceil mode's overhang as padding; netfold gives what ONNX Runtime does"
    ),
}

# The cpu target recognises these as one log-softmax, while ref runs the ops as they are written.
_AS_WRITTEN = {
    f"test_logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}": (
        "the old function body rounds 1 + tiny to 1 before its log; ONNX's own evaluator fails it too"
    )
    for dtype in ("float32", "float64")
    for axis in (0, 1, -1)
    for version in ("", "_ver18")
}

FAILURES = {"cpu": _EVERYWHERE, "ref": _EVERYWHERE | _AS_WRITTEN}
