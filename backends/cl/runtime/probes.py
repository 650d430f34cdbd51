"""Tests whether NVIDIA's tensor cores work through inline PTX, which no OpenCL query reveals.

Each probe multiplies two small matrices on them, and returns what went wrong, or None.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from backend_core.plugin import ProgramCache

from ..codegen.program import ProgramSpec
from ..drivers.nvidia import HOPPER_LOCAL_BYTES, capability, swizzled
from .compiler import CLCompiler

_VALUES = {
    "kinds": ("f16", "f16"),
    "emulated": False,
    "kernel_name": "unused",
    "pointers": (),
    "numbers": (("unused", "int"),),
    "asserts": False,
    "cpu": False,
}


def probe_tensor_cores(
    context: cl.Context, compiler: CLCompiler, cache: ProgramCache
) -> str | None:
    """Run a small matmul with NVIDIA's per-warp tensor core instructions, and check the result.

    Returns what went wrong, or None if it works.
    """
    if capability(context.devices[0]) < (8, 0):
        return "they need NVIDIA's driver, and compute capability 8.0"
    left, right = _matrices(16, 16)
    operands = (
        left.reshape(2, 8, 2, 4, 2).transpose(1, 3, 2, 0, 4),
        right.reshape(8, 2, 4, 2).transpose(0, 2, 1, 3),
    )
    return _trial(context, compiler, cache, "gpu/probe", operands, left @ right.T)


def probe_warpgroups(context: cl.Context, compiler: CLCompiler, cache: ProgramCache) -> str | None:
    """Run a small matmul with Hopper's warpgroup matrix instructions, and check the result.

    Returns what went wrong, or None if it works.
    """
    if capability(context.devices[0]) != (9, 0):
        return "they need compute capability 9.0"
    left, right = _matrices(64, 64)
    operands, values = (swizzled(left), swizzled(right)), {"lines": 8}
    values["local_vectors"] = HOPPER_LOCAL_BYTES // 16
    template = "gpu/warpgroup_probe"
    return _trial(context, compiler, cache, template, operands, left @ right.T, **values)


def _matrices(rows: int, depth: int) -> list[NDArray[np.float16]]:
    """Return [rows, depth] and [8, depth] matrices of integers so small that products are exact."""
    random = np.random.default_rng(0)
    return [random.integers(-4, 5, (count, depth)).astype(np.float16) for count in (rows, 8)]


def _trial(
    context: cl.Context,
    compiler: CLCompiler,
    cache: ProgramCache,
    template: str,
    operands: Sequence[NDArray[Any]],
    product: NDArray[Any],
    **values: Hashable,
) -> str | None:
    expected = product.reshape(-1, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4).ravel()
    sums, items = np.zeros(expected.size, np.float32), (expected.size // 4,)
    try:
        program = compiler.get(ProgramSpec(template, tuple((_VALUES | values).items())), cache)
        flags, queue = cl.mem_flags.COPY_HOST_PTR, cl.CommandQueue(context)
        buffers = [cl.Buffer(context, flags, hostbuf=x.ravel()) for x in (*operands, sums)]
        kernel = cl.Kernel(program.handle, program.name)
        for index, buffer in enumerate(buffers):
            kernel.set_arg(index, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, items, items)
        cl.enqueue_copy(queue, sums, buffers[-1])
    except (RuntimeError, cl.Error) as error:
        return f"a trial failed: {error}"
    return None if np.array_equal(sums, expected) else "a trial gave a wrong answer"
