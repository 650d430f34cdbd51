"""The target of code generation: a device's properties, and the options that affect kernels."""

from dataclasses import dataclass
from typing import Literal

Schedule = Literal["cpu", "gpu"]
TensorCores = Literal["native", "emulated"] | None


@dataclass(frozen=True)
class DeviceProperties:
    """An OpenCL device's cores, memory limits and SIMD features, by which kernels are chosen."""

    is_cpu: bool
    compute_units: int
    local_bytes: int
    max_work_group: int
    max_allocation: int
    """The bytes of the largest buffer that a kernel can address."""
    alignment: int
    """The bytes to which the start of each tensor's memory is aligned."""
    megahertz: int = 0
    """The device's highest clock frequency, or 0 if that is not known."""
    vector_width: int = 4
    """How many floats fit in a SIMD register, for the CPU schedule."""
    features: frozenset[str] = frozenset()
    """The CPU's instruction sets, such as "avx2", that kernels may use via Clang's extensions."""
    work_group_flags: tuple[str, ...] = ()
    """The compiler flags for a kernel whose work-groups have several items."""


@dataclass(frozen=True)
class CLTarget:
    """A device's properties with one model's options: all that code generation depends on.

    It is plain data, so launches can be described without opening a device.
    """

    device: DeviceProperties
    schedule: Schedule
    fp16: bool
    fast_math: bool
    max_work_group: int
    tensor_cores: TensorCores = None
    """The kind of tensor cores in use, if any. What they cannot run uses the "gpu" schedule."""
    warpgroups: bool = False
    """Whether the tensor cores take Hopper's warpgroup instructions, for four warps at once."""
    tf32: bool = False
    merges_launches: bool = False
    """Whether consecutive small launches run as one kernel."""
    lists_launches: bool = False
    """Whether launches on a CPU device are batched, for one kernel to call each of them in turn."""
