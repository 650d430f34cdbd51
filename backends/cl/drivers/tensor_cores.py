"""Whether NVIDIA's tensor cores can be reached, which takes inline PTX that no query promises."""

import numpy as np
import pyopencl as cl

from backend_core.plugin import ProgramCache

from ..programs import Programs, Recipe
from .nvidia import is_nvidia

_VALUES = {
    "kinds": ("f16", "f16"),
    "emulated": False,
    "kernel_name": "gpu_probe",
    "pointers": (),
    "numbers": (("unused", "int"),),
    "complains": False,
    "cpu": False,
}


def probe_tensor_cores(context: cl.Context, programs: Programs, cache: ProgramCache) -> str | None:
    """Multiply two small matrices on them. Returns what went wrong, or None."""
    if not is_nvidia(context.devices[0]):
        return "its driver is not NVIDIA's"
    random = np.random.default_rng(0)
    left, right = (random.integers(-8, 8, (rows, 16)).astype(np.float16) for rows in (16, 8))
    # The orders are those of `kernels/gpu/warp.cl`.
    operands = (
        left.reshape(2, 8, 2, 4, 2).transpose(1, 3, 2, 0, 4),
        right.reshape(8, 2, 4, 2).transpose(0, 2, 1, 3),
        np.zeros(128, np.float32),
    )
    expected = (left @ right.T).reshape(2, 8, 4, 2).transpose(1, 2, 0, 3).ravel()
    sums = np.empty(128, np.float32)
    try:
        program = programs.get(Recipe("gpu/probe", tuple(_VALUES.items())), cache)
        flags, queue = cl.mem_flags.COPY_HOST_PTR, cl.CommandQueue(context)
        buffers = [cl.Buffer(context, flags, hostbuf=array.ravel()) for array in operands]
        kernel = cl.Kernel(program.handle, program.name)
        for index, buffer in enumerate(buffers):
            kernel.set_arg(index, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (32,), (32,))
        cl.enqueue_copy(queue, sums, buffers[-1])
    except (RuntimeError, cl.Error) as error:
        return f"they need compute capability 8.0, and a trial failed: {error}"
    return None if np.array_equal(sums, expected) else "a trial gave a wrong answer"
