"""Writes the parts of a kernel that depend on types, layouts and fused layers."""
