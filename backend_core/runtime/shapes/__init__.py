"""Compiles and caches plans for models with dynamic shapes, and picks the one for each run."""
