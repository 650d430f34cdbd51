"""Random networks: valid graphs on which a right backend is sure to agree with `ref`."""

from .checking import Fault, check_network
from .fuzzing import FuzzReport, fuzz
from .generation import random_network, random_networks
from .sample import RandomNetwork

__all__ = [
    "Fault",
    "FuzzReport",
    "RandomNetwork",
    "check_network",
    "fuzz",
    "random_network",
    "random_networks",
]
