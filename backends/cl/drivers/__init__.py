"""Finds OpenCL devices, and works around the faults of their drivers."""
