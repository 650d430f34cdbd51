"""Profiles a model with an instrument of its own, and then looks at each tensor of a run."""

import time

import numpy as np

import backend_core as bc


class ProcessorTime:
    def start(self):
        self.started = time.process_time()

    def stop(self):
        return {"processor_seconds": time.process_time() - self.started}


net = bc.Network()
product = net.matmul(net.input("x", [8, 64]), np.ones((64, 32), np.float32), name="product")
net.output("y", net.softmax(product, name="softmax"))
inputs = {"x": np.ones((8, 64), np.float32)}

with bc.load(net) as model:
    for row in model.profile(inputs, runs=5, instruments=[ProcessorTime()]).rows:
        print(f"{row.layer}: {row.operations} operations, {row.seconds:.1e} s, {row.measurements}")
    model.run(inputs, debug=lambda made: print(f"{made.layer.name} made", made.value.max()))
