"""The "exact" export: saves a Network as an ONNX model that reads back as the same network.

Each layer is one node of our own domain, whose opset version is the version of this format. What
ONNX has no field for is JSON in `metadata_props`. docs/export.md describes the format.
"""

from .attributes import layer_types
from .reading import as_imported, read_network
from .writing import write_exact

__all__ = ["as_imported", "layer_types", "read_network", "write_exact"]
