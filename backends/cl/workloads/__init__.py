"""The implementations of each layer type. Importing a module here enters them in the table."""

from . import copies, direct

__all__ = ["copies", "direct"]
