"""Fuzzes backends with random, valid networks on which a correct backend must agree with `ref`."""

from .campaign import FuzzReport, fuzz
from .checking import NetworkFault, check_network
from .generation import random_network, random_networks
from .sample import RandomNetwork

__all__ = [
    "FuzzReport",
    "NetworkFault",
    "RandomNetwork",
    "check_network",
    "fuzz",
    "random_network",
    "random_networks",
]
