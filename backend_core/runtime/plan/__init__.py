"""The immutable result of compiling: workloads, constants and the assignment of buffers."""
