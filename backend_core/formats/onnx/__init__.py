"""ONNX files."""

from .model import external_files, read

__all__ = ["external_files", "read"]
