"""Runs the conformance cases on one backend, and checks the contract as it goes."""

from .report import CaseResult, ConformanceReport
from .suite import conform, conformance_test

__all__ = ["CaseResult", "ConformanceReport", "conform", "conformance_test"]
