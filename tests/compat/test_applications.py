"""Programs written for ONNX Runtime give the same answers through `install()`. Neither may reach the network."""

import importlib.util
import json
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.applications import ENGINES, same_reading, started, write_page

pytestmark = pytest.mark.full


def answers(application, files):
    """On netfold, and on ONNX Runtime."""
    if importlib.util.find_spec(application) is None:
        pytest.skip(f"{application} is not installed")
    reports = []
    for engine in ENGINES:
        with started(engine, application, files) as running:
            reports.append(running.first)
    ours, theirs = reports
    assert set(ours["netfold_runs"]) == {"cpu"} and len(ours["netfold_runs"]) >= len(files)
    native = "onnxruntime.capi._pybind_state"
    assert native in theirs["loaded"] and native not in ours["loaded"]
    return ours["answers"], theirs["answers"]


def test_rapidocr_reads_a_page(tmp_path):
    """The second image has other sizes and batches, and is upside down, which the classifier must notice."""
    page, turned = write_page(tmp_path), tmp_path / "turned.png"
    Image.open(page).crop((0, 0, 384, 105)).rotate(180).resize((500, 250)).save(turned)
    ours, theirs = answers("rapidocr", [page, turned])
    for own, expected in zip(ours, theirs, strict=True):
        assert "Region-based segmentation" in own["texts"]
        assert same_reading(own, expected), (own, expected)
    assert not same_reading(ours[0], theirs[0] | {"scores": [score - 0.01 for score in theirs[0]["scores"]]})


def test_magika_names_the_types_of_files(tmp_path):
    files = {name: tmp_path / str(number) for number, name in enumerate(["python", "json", "png", "zip"])}
    files["python"].write_bytes(Path(json.__file__).with_name("decoder.py").read_bytes())
    files["json"].write_text(json.dumps([{"name": f"item {n}", "sizes": [n, n * n]} for n in range(40)], indent=2))
    Image.linear_gradient("L").save(files["png"], "PNG")
    with zipfile.ZipFile(files["zip"], "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("notes.txt"), files["json"].read_text(), zipfile.ZIP_DEFLATED)
    ours, theirs = answers("magika", list(files.values()))
    assert [answer["label"] for answer in ours] == list(files)
    assert ours == [pytest.approx(answer, abs=1e-4) for answer in theirs]
