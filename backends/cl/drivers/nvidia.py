"""What NVIDIA's driver needs."""

import pyopencl as cl


def is_nvidia(device: cl.Device) -> bool:
    return device.platform.name == "NVIDIA CUDA"


def build_flags(device: cl.Device) -> list[str]:
    """The macro that turns on `kernels/nvidia.cl`."""
    recent = is_nvidia(device) and device.compute_capability_major_nv >= 8
    return ["-DNVIDIA_AMPERE"] if recent else []
