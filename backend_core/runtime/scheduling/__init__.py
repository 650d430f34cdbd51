"""Decides when runs may start, and gives a thread to those that need one."""
