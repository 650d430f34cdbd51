"""A backend that hands whole subgraphs to ONNX Runtime. Its hooks are in `plugin`."""

import os

# Unless this is set before it is imported, ONNX Runtime reports each session to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
