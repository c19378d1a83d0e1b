"""What holds for every test."""

import os

import pytest

from netfold import settings
from netfold.codegen.machine import runnable_instruction_sets

# ONNX Runtime and OpenVINO read these when they are imported, and then send no usage reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["CI"] = "true"


@pytest.fixture(params=runnable_instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv(settings.INSTRUCTION_SET.variable, request.param)
    return request.param
