"""Two models in a row on the caller's OpenCL queue, with no copy before, between or after them."""

import numpy as np
import pyopencl as cl
import pyopencl.array

import backend_core as bc


def scaling(factor, size):
    net = bc.Network()
    net.output("y", net.multiply(net.input("x", [size]), factor))
    return net


with bc.Runtime() as runtime:
    device = runtime.backends("cl")[0].instances["cl"].device
    queue = cl.CommandQueue(cl.Context([device]))
    options = {"cl": {"queue": queue}}
    first = bc.load(scaling(2.0, 64), ["cl"], options, runtime=runtime)
    second = bc.load(scaling(5.0, 32), ["cl"], options, runtime=runtime)

    x = pyopencl.array.to_device(queue, np.arange(64, dtype=np.float32))
    head = first.bind({"x": x})  # Its output is allocated on the device.
    tail = second.bind({"x": head.outputs["y"][32:]})  # A sub-tensor of that.
    head.run()
    tail.run()
    with tail.outputs["y"].map(write=False) as y:
        print("result:", y[:3].tolist())
    print("copies:", len(head.copies + tail.copies))
