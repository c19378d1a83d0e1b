"""MediaPipe's TFLite models, which have float16 weights."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from benchmarks.zoo import Feeds, Model, from_wheel


def _portrait(name: str, side: int) -> Callable[[np.random.Generator], Feeds]:
    """A real person, since the segmenter answers noise with a map of zeros."""

    def draw(random: np.random.Generator) -> Feeds:
        from PIL import Image
        from skimage import data

        image = np.asarray(Image.fromarray(data.astronaut()[:320, 64:384]).resize((side, side)), np.float32) / 255
        return {name: image[None] + random.normal(0, 0.01, (1, side, side, 3)).astype(np.float32)}

    return draw


def _mediapipe(name: str, member: str, sha256: str, input_name: str, side: int) -> Model:
    make = from_wheel("mediapipe==0.10.14", f"mediapipe/modules/{member}.tflite", sha256)
    return Model(name, make, _portrait(input_name, side), ".tflite")


MEDIAPIPE = {
    model.name: model
    for model in (
        _mediapipe(
            "face-detection",
            "face_detection/face_detection_short_range",
            "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
            "input",
            128,
        ),
        _mediapipe(
            "face-landmark",
            "face_landmark/face_landmark",
            "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
            "input_1",
            192,
        ),
        _mediapipe(
            "hand-landmark",
            "hand_landmark/hand_landmark_lite",
            "048edd3645c9bf7397d19a9f6e3a42957d6e414c9bea6598030a2e9b624156e6",
            "input_1",
            224,
        ),
        _mediapipe(
            "selfie-segmentation",
            "selfie_segmentation/selfie_segmentation",
            "9ee168ec7c8f2a16c56fe8e1cfbc514974cbbb7e434051b455635f1bd1462f5c",
            "input_1",
            256,
        ),
    )
}
