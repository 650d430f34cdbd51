"""Writes the parts of a kernel that depend on types, forms and fused layers."""
