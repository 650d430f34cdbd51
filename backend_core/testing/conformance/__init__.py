"""Runs the conformance cases on one backend, checking its results, memory use and thread safety."""

from .report import CaseResult, ConformanceReport
from .suite import conform, conformance_test

__all__ = ["CaseResult", "ConformanceReport", "conform", "conformance_test"]
