"""`python -m backend_core` is the command."""

from .cli import main

main()
