"""Compares backends on a whole model, and ranks the layers at fault."""

from .comparing import assert_backends_agree, compare
from .report import BackendComparison, ComparisonReport, Fault

__all__ = ["BackendComparison", "ComparisonReport", "Fault", "assert_backends_agree", "compare"]
