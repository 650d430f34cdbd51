"""Programs are given only the part of PoCL's header that they use."""

from types import SimpleNamespace

import pyopencl as cl
import pytest

from backends.cl.drivers import discovery, pocl_header

SOURCE = """kernel void both(global float *x, global int *n) {
    x[0] = clamp(x[0], 0.f, 1.5f);
    vstore2(clamp(vload2(0, n), 0, 16777217), 0, n);
}"""


def test_every_overload_of_a_named_function_is_declared_and_no_other_function():
    device = discovery.find_devices()[0]
    if not device.driver_version.startswith("3.0"):
        pytest.skip("it takes the PoCL from PyPI")
    source, flags = pocl_header.trimmed(device, SOURCE, ["-cl-std=CL1.2"])
    assert "float16 __ovld __cnfn clamp(" in source
    assert "sqrt" not in source
    assert flags == ["-cl-std=CL1.2", "-D_OPENCL_H_"]


def test_other_drivers_get_the_source_as_it_is():
    device = SimpleNamespace(platform=SimpleNamespace(name="NVIDIA CUDA"), type=cl.device_type.GPU)
    assert pocl_header.trimmed(device, SOURCE, ["-w"]) == (SOURCE, ["-w"])
