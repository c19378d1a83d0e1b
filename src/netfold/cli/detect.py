"""`netfold run --detect`."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from netfold.cli import console
from netfold.cli.drawing import draw_boxes, drawing_destination
from netfold.cli.inputs import InputOptions
from netfold.cli.options import CompileOptions, ModelOptions
from netfold.cli.pictures import PictureOptions
from netfold.data.labels import read_labels
from netfold.data.preparation import Fit, picture_as_input
from netfold.detection.decoders import Family, family_named
from netfold.detection.detector import Detector, split_inputs
from netfold.errors import OptionError
from netfold.importers.sources import checked_source
from netfold.ir import Array, Value, dtypes
from netfold.names import printable
from netfold.runtime.program import Program


def run_detector(
    model_type: str,
    source: ModelOptions,
    inputs: InputOptions,
    compilation: CompileOptions,
    pictures: PictureOptions,
    output: Path | None,
    labels: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    family = family_named(model_type)
    if inputs.files is None or len(inputs.files) != 1:
        raise OptionError("--detect takes one picture, after the model")
    (picture,) = inputs.paths
    if picture.suffix.lower() in (".npy", ".npz"):
        raise OptionError(f"--detect takes a picture to draw on, not the arrays in {picture.name}")
    drawing = drawing_destination(output, picture, [*source.files, *filter(None, [labels])], force)
    label_file = read_labels(labels) if labels else None
    program = compilation.compile(source)
    frame = _frame(program, picture, pictures, family)
    candidates = Detector(program, checked_source(source.model)).candidates(frame, family)
    detections = candidates.best()
    classes = {found.category for found in detections}
    names = label_file.for_detections(classes, candidates.class_count, candidates.class_zero) if label_file else {}
    boxes = [(found, printable(names.get(found.category, f"class {found.category}"))) for found in detections]
    draw_boxes(picture, boxes, drawing)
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


def _frame(program: Program, picture: Path, pictures: PictureOptions, family: Family) -> Array:
    """As Frigate would send it, unless the options say otherwise: all of the picture, with no mean or deviation."""
    value, _ = split_inputs(program.inputs)
    scaled = (pictures.white, pictures.mean, pictures.std) != (None, None, None)
    dtype = dtypes.FLOAT32 if scaled or dtypes.is_float(value.dtype) else dtypes.UINT8
    if not scaled and dtype == dtypes.FLOAT32:
        pictures = replace(pictures, white=family.white)
    pictures = replace(pictures, fit=Fit.STRETCH, bgr=pictures.bgr or family.bgr)
    fed = Value(replace(value.type, dtype=dtype), name=value.name)
    frame, story = picture_as_input(picture, fed, pictures.preparation)
    console.note(story)
    return np.asarray(frame, dtype)
