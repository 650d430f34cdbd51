"""The reader of TFLite (LiteRT) files."""

from collections.abc import Mapping

from ...frontend.imported import ImportedGraph, Lowering
from ...limits import Limits
from .file import parse
from .translation import translate

__all__ = ["read"]


def read(
    data: bytes, *, signature: str | None, operators: Mapping[str, Lowering], limits: Limits
) -> ImportedGraph:
    """Import a TFLite model: its first subgraph, or the subgraph of `signature`.

    Inputs and outputs take the signature's names if one is given, and otherwise their tensors'.

    `operators` are readers by custom code or builtin name, and take precedence over ours.
    """
    return translate(parse(bytes(data), limits), signature, operators, limits)
