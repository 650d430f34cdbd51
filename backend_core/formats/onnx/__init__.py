"""Reads ONNX files into imported graphs, and exports networks as ONNX."""

from .model import external_files, read

__all__ = ["external_files", "read"]
