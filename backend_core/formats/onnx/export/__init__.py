"""Exports layers as the operators of ONNX's default domain, which is the "standard form".

`translation` turns one layer into nodes, through the writers in `operators` or else through its
decomposition. `model` names those nodes and joins them.
"""

from .model import write_standard
from .nodes import ExportSettings
from .translation import translate

__all__ = ["ExportSettings", "translate", "write_standard"]
