"""Caches the programs that backends compile, on disk and in files from `save_programs`."""
