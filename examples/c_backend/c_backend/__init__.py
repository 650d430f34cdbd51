"""A backend whose kernels and memory are in C."""
