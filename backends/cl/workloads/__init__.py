"""The implementations of each layer type. Importing a module here enters them in the table."""

from . import copies, cpu, direct

__all__ = ["copies", "cpu", "direct"]
