"""A model file's metadata, such as its producer and description."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class FileMetadata:
    """A model file's free-form metadata entries, and the fixed fields of an ONNX header."""

    entries: Mapping[str, str | bytes] = field(default_factory=dict)
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    graph_name: str = ""
    graph_description: str = ""
    ir_version: int = 0
