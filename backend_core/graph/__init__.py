"""Tensors, layers and the networks made of them. Nothing here knows a file or a backend."""
