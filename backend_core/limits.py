"""Bounds on what a model may ask of the host."""

from dataclasses import dataclass

from .errors import LimitError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Upper bounds on a model's memory, graph size, nesting depth and loop trips.

    Each default is well above what real models need.
    """

    tensor_bytes: int = 16 << 30
    """The most bytes in one tensor."""
    memory_bytes: int = 64 << 30
    """The most bytes in a plan's constants and one working memory together."""
    layers: int = 1_000_000
    """The most layers in one plan."""
    nesting: int = 32
    """The greatest depth of subgraphs and functions inside each other."""
    expanded_nodes: int = 1_000_000
    """The most nodes in one plan, once the model file's functions and branches are inlined."""
    loop_trips: int = 1_000_000
    """The most iterations of one loop."""
    folded_bytes: int = 64 << 20
    """The most bytes that constant folding may add: a layer's outputs, less 8 times its inputs.

    A layer that grows more raises no error, and is computed in each run instead.
    """

    def check(self, limit: str, amount: int, what: str) -> None:
        """Raise LimitError if `amount` is above the field named `limit`."""
        if amount > (allowed := getattr(self, limit)):
            raise LimitError(
                f"{what} needs {amount:,}, above the limit {limit}={allowed:,}. "
                f"If the model is sound, pass limits=bc.Limits({limit}=...)."
            )
