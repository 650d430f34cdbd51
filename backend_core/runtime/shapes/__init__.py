"""Models whose sizes vary: specializing them, and finding the plan whose guards hold."""
