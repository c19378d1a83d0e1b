"""`netfold run --detect`."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from netfold.cli import console
from netfold.cli.drawing import draw_boxes, drawing_destination
from netfold.cli.images import ImageOptions
from netfold.cli.inputs import InputOptions
from netfold.cli.options import CompileOptions, ModelOptions
from netfold.data.labels import read_labels
from netfold.data.preparation import Fit, image_as_input
from netfold.detection.decoders import Family, family_named
from netfold.detection.detector import Detector, split_inputs
from netfold.errors import OptionError
from netfold.ir import Array, Value, dtypes
from netfold.names import printable
from netfold.runtime.program import Program


def run_detector(
    model_type: str,
    source: ModelOptions,
    inputs: InputOptions,
    compilation: CompileOptions,
    images: ImageOptions,
    output: Path | None,
    labels: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    family = family_named(model_type)
    if inputs.files is None or len(inputs.files) != 1:
        raise OptionError("--detect takes one image, after the model")
    (image,) = inputs.paths
    if image.suffix.lower() in (".npy", ".npz"):
        raise OptionError(f"--detect takes an image to draw on, not the arrays in {image.name}")
    drawing = drawing_destination(output, image, [*source.files, *filter(None, [labels])], force)
    label_file = read_labels(labels) if labels else None
    program = compilation.compile(source)
    frame = _frame(program, image, images, family)
    candidates = Detector(program, source.path).candidates(frame, family)
    detections = candidates.best()
    classes = {found.category for found in detections}
    names = label_file.for_detections(classes, candidates.class_count, candidates.class_zero) if label_file else {}
    boxes = [(found, printable(names.get(found.category, f"class {found.category}"))) for found in detections]
    draw_boxes(image, boxes, drawing)
    console.note(f"drew {console.counted(len(boxes), 'detection')} in {drawing.path}")
    if as_json:
        rows = [{**asdict(found), "label": names.get(found.category)} for found in detections]
        console.show_json({"detections": rows, "picture": str(drawing.path)})
    elif boxes:
        console.show_table(
            [">class", ">score", ">top", ">left", ">bottom", ">right", "label"],
            [
                (
                    found.category,
                    f"{found.score:.1%}",
                    *(f"{edge:.3f}" for edge in (found.top, found.left, found.bottom, found.right)),
                    names.get(found.category, ""),
                )
                for found in detections
            ],
        )


def _frame(program: Program, image: Path, images: ImageOptions, family: Family) -> Array:
    """As Frigate would send it, unless the options say otherwise: all of the image, with no mean or deviation."""
    value, _ = split_inputs(program.inputs)
    scaled = (images.white, images.mean, images.std) != (None, None, None)
    dtype = dtypes.FLOAT32 if scaled or dtypes.is_float(value.dtype) else dtypes.UINT8
    if not scaled and dtype == dtypes.FLOAT32:
        images = replace(images, white=family.white)
    images = replace(images, fit=Fit.STRETCH, bgr=images.bgr or family.bgr)
    fed = Value(replace(value.type, dtype=dtype), name=value.name)
    frame, story = image_as_input(image, fed, images.preparation)
    console.note(story)
    return np.asarray(frame, dtype)
