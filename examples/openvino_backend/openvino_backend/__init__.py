"""A backend that hands whole subgraphs to OpenVINO. Its hooks are in `plugin`."""

import sys

# Importing OpenVINO reports its use to Intel, unless this module cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
