"""What holds for every test."""

import os

# ONNX Runtime and OpenVINO read these when they are imported, and then send no usage reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["CI"] = "true"
