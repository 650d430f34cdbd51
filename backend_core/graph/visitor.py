"""Dispatch on layer type, for tools that walk a network."""

from collections.abc import Iterable

from .layer import AnyLayer


class Visitor:
    """A base class that calls a `visit_<Type>(layer)` method for each layer, by the layer's type.

    As with `ast.NodeVisitor`, a subclass defines those of interest, and other layers go to
    `generic_visit`. A method for a base class of descriptors serves its subclasses.
    """

    def walk(self, layers: Iterable[AnyLayer]) -> None:
        """Visit each layer of a network or view, producers first."""
        for layer in layers:
            self.visit(layer)

    def visit(self, layer: AnyLayer) -> None:
        for kind in type(layer.descriptor).__mro__:
            if method := getattr(self, f"visit_{kind.__name__}", None):
                method(layer)
                return
        self.generic_visit(layer)

    def generic_visit(self, layer: AnyLayer) -> None:
        """Called for a layer that no other method takes. It does nothing."""
