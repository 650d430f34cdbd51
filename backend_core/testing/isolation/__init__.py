"""Runs a backend in a process of its own, and says where it was when it crashed or hung."""

from .activity import TracedRuntime, begin
from .process import Crash, WorkerLost, WorkerProcess, tell

__all__ = ["Crash", "TracedRuntime", "WorkerLost", "WorkerProcess", "begin", "tell"]
