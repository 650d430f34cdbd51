"""Turns a subgraph into workloads: fusion, layouts, and the choice of kernels."""
