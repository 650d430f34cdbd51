"""How many cores this process can keep busy on Linux. PoCL counts all of the machine's."""

import math
import os
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")
"""The cgroup file with a container's CPU limit: microseconds (or "max"), then their period."""


def usable_cores() -> int:
    """Return how many cores the process may run on, capped by its container's quota of CPU time."""
    cores = len(os.sched_getaffinity(0))
    quota, period = _QUOTA.read_text().split() if _QUOTA.exists() else ("max", "")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))
