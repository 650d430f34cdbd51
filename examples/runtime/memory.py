"""The three memory strategies side by side, with an allocator that keeps count."""

import numpy as np

import backend_core as bc


class Counting:
    source = "host"
    held = 0

    def allocate(self, nbytes, alignment):
        self.held += nbytes
        return bc.aligned_empty((nbytes,), np.uint8)

    def free(self, memory):
        self.held -= memory.nbytes


net = bc.Network()
value = net.input("x", [1, 256])
for width in (64, 64, 256, 64):
    value = net.matmul(value, np.ones((value.shape[1], width), np.float32))
net.output("y", value)

for strategy in ("offsets", "single_axis", "separate"):
    allocator = Counting()
    with bc.load(net, ["ref"], memory_strategy=strategy, allocators={"ref": allocator}) as model:
        print(f"{strategy}: {allocator.held} bytes, for {model.memory_report.live} alive at once")
