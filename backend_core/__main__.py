"""Runs the `backend-core` command as `python -m backend_core`."""

from .cli import main

main()
