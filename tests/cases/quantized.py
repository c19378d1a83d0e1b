"""Quantizing, dequantizing, products of quantized integers, and reading bits."""

from dataclasses import replace

import numpy as np
from onnx.reference import ReferenceEvaluator

from netfold.importers.onnx.converters.packed import FORMATS
from tests.cases import integer_layers
from tests.cases.building import Stored, element_code, f32, integers, rand, single


def _codes(seed, dtype, *shape):
    return integers(seed, np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def _scales(seed, *shape):
    return f32(np.abs(rand(seed, *shape)) / 50 + 0.01)


def _by_onnx(case):
    """For what ONNX Runtime lacks."""
    return replace(case, expected=ReferenceEvaluator(case.model).run(None, case.feeds))


def _linear():
    x = rand(0, 3, 7, 5) * 3
    for dtype in (np.uint8, np.int8, np.uint16, np.int16):
        for name, shape, how in (
            ("whole", (), {}),
            ("axis", (5,), {"axis": -1}),
            ("blocks", (3, 2, 5), {"axis": 1, "block_size": 4}),
        ):
            parameters, tag = (_scales(1, *shape), _codes(2, dtype, *shape)), f"{name}_{np.dtype(dtype)}"
            yield f"quantize_{tag}", single("QuantizeLinear", x, *parameters, **how)
            yield f"dequantize_{tag}", single("DequantizeLinear", _codes(3, dtype, *x.shape), *parameters, **how)
    yield "quantize_opset_10", single("QuantizeLinear", x, Stored(f32(0.02)), opset=10, stretch=(0, 1))
    ties = f32([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf])
    rounded = np.int8([1, 3, 3, 1, -1, 127, -128, 127, -128])
    yield "quantize_ties_and_limits", single("QuantizeLinear", ties, f32(1), np.int8(1), expected=rounded)
    yield "quantize_stated_type", single("QuantizeLinear", x, _scales(4, 7), output_dtype=element_code(np.int8))
    halves = np.float16([1502]), np.float16(1.5), np.int16(0)  # 1001.33, which float16 rounds to the tie 1001.5
    yield "quantize_half", single("QuantizeLinear", *halves)
    precisely = {"precision": element_code(np.float32), "opset": 23, "expected": np.int16([1001])}
    yield "quantize_half_precisely", single("QuantizeLinear", *halves, **precisely)
    yield "quantize_empty", single("QuantizeLinear", x[:0], f32(1))
    yield "dequantize_int32_opset_10", single("DequantizeLinear", _codes(5, np.int32, 9), f32(1e-4), opset=10)
    yield "dequantize_half", single("DequantizeLinear", _codes(6, np.int8, 9), np.float16(0.3), np.int8(-7))
    yield "dynamic_quantize", single("DynamicQuantizeLinear", x, outputs=3, stretch=(0, 1))


def _products():
    left, right, zero = _codes(0, np.uint8, 2, 5, 19), _codes(1, np.uint8, 19, 7), np.uint8(121)
    yield "matmul_integer", single("MatMulInteger", left, right, opset=10)
    yield "matmul_integer_columns", single("MatMulInteger", left, Stored(right), zero, _codes(2, np.uint8, 7))
    signed, rows = _codes(3, np.int8, 7, 19), _codes(4, np.int8, 7)
    expected = (signed.astype(np.int32) - rows[:, None]) @ right
    yield "matmul_integer_rows", single("MatMulInteger", signed, right, rows, expected=expected)
    result = f32(0.07), np.uint8(130)
    factors = left, f32(0.011), zero, right
    yield "qlinear_matmul", single("QLinearMatMul", *factors, f32(0.013), np.uint8(99), *result, opset=10)
    yield "qlinear_matmul_columns", single("QLinearMatMul", *factors, _scales(5, 7), _codes(6, np.uint8, 7), *result)
    x, weights = _codes(7, np.uint8, 2, 4, 7, 6), Stored(_codes(8, np.uint8, 6, 2, 3, 2))
    window = {"group": 2, "pads": (1, 0, 2, 1), "strides": (2, 1)}
    yield "conv_integer", single("ConvInteger", x, weights, zero, np.uint8(7), **window)
    depthwise = Stored(_codes(9, np.uint8, 4, 1, 3))
    yield "conv_integer_depthwise", single("ConvInteger", x[0, :, :2].reshape(1, 4, 12), depthwise, group=4, opset=10)
    factors = x, f32(0.011), zero, weights
    yield "qlinear_conv", single("QLinearConv", *factors, f32(0.013), np.uint8(99), *result, **window)
    by_channel = _scales(10, 6), np.full(6, 128, np.uint8), *result, integers(11, -9000, 9000, 6)
    yield "qlinear_conv_channels", single("QLinearConv", *factors, *by_channel, **window)


def _bits():
    for source, target in ((np.float32, np.int32), (np.uint16, np.float16), (np.int64, np.uint64)):
        x = (rand(0, 3, 5) * 1000 % 999).astype(source)
        case = single("BitCast", x, to=element_code(target), opset=26, expected=x.view(target))
        yield f"bit_cast_{np.dtype(source)}", case
    for name, form in FORMATS.items():
        payload = _codes(1, np.uint8, 6, form.bytes)
        payload[:, 1::2] &= 0xBF  # no float16 or float32 is then infinite
        if name == "mxfp4":
            payload[:, 0] = np.arange(124, 130)
        layout = {"format": f"gguf:{name}", "shape": (3, 2 * form.elements)}
        yield f"packed_{name}", _by_onnx(single("DequantizePacked", payload.ravel(), opset=29, **layout))


def cases():
    for family in (_linear, _products, _bits, integer_layers.cases):
        yield from family()
