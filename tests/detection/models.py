"""Tiny detectors whose answers can be worked out by hand."""

import numpy as np
import onnx
from onnx import numpy_helper


def _model(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def brightness(category, shape="1,3,32,64"):
    """Of the type yolonas. Its one box is x 8 to 40 and y 4 to 24, and its score is the frame's mean over 255."""
    return _model(
        f"""detector (uint8[{shape}] frame) => (float[1,7] rows) {{
            wide = Cast<to=1>(frame)
            mean = ReduceMean<keepdims=0>(wide)
            score = Mul(mean, place)
            rows = Add(row, score)
        }}""",
        row=np.array([[0, 8, 4, 40, 24, 0, category]], np.float32),
        place=np.array([[0, 0, 0, 0, 0, 1 / 255, 0]], np.float32),
    )


def dfine():
    """Scales a box of x 0.25 to 0.5 and y 0.125 to 0.75 as D-FINE does. Its score is the frame's mean."""
    return _model(
        """detector (float[n,3,h,w] images, int64[n,2] orig_target_sizes)
        => (int64[1,1] a, float[n,1,4] b, float[1,1] c) {
            sizes = Cast<to=1>(orig_target_sizes)
            twice = Concat<axis=1>(sizes, sizes)
            b = Mul(box, twice)
            mean = ReduceMean<keepdims=0>(images)
            c = Mul(mean, one)
            a = Identity(label)
        }""",
        box=np.array([[[0.25, 0.125, 0.5, 0.75]]], np.float32),
        one=np.ones((1, 1), np.float32),
        label=np.array([[2]]),
    )


def quantized(scale, zero):
    """A plain head in int8. Its one box is x 0.2 to 0.6, and class 1 scores the mean of the dequantized frame."""
    box, place = np.zeros((2, 1, 6, 10), np.float32)
    box[0, :4, 0], place[0, 5, 0] = 0.4, 1
    return _model(
        """detector (int8[1,3,8,8] frame) => (int8[1,6,10] head) {
            real = DequantizeLinear(frame, scale, zero)
            mean = ReduceMean<keepdims=0>(real)
            score = Mul(mean, place)
            rows = Add(box, score)
            head = QuantizeLinear(rows, step, lowest)
        }""",
        box=box,
        place=place,
        scale=np.array(scale, np.float32),
        zero=np.array(zero, np.int8),
        step=np.array(1 / 255, np.float32),
        lowest=np.array(-128, np.int8),
    )
