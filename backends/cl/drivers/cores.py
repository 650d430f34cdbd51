"""How many cores this process can keep busy on Linux. PoCL counts all of the machine's."""

import math
import os
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")
"""A container's CPU limit: its microseconds or "max", and the period in which it gets them."""


def usable_cores() -> int:
    """The cores that the process may run on, or fewer if its container has a quota of CPU time."""
    cores = len(os.sched_getaffinity(0))
    quota, period = _QUOTA.read_text().split() if _QUOTA.exists() else ("max", "")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))
