"""Runs a compiled plan on one set of buffers and streams, and profiles or debugs such runs."""
