"""The autotuner: times the kernel variants for each op on a device, and saves the fastest."""

LEVELS = ("none", "rapid", "normal", "exhaustive")
