"""One stateful model serves three streams from asyncio, on two working memories."""

import asyncio

import numpy as np

import backend_core as bc

net = bc.Network()
total = net.variable("total", np.zeros(1, np.float32))
update = net.add(total, net.input("x", [1]))
net.assign(total, update)
net.output("total", update)


async def stream(model, step):
    state = model.new_state()
    for _ in range(10):
        outputs = await model.submit({"x": [step]}, state=state, timeout=60)
    return outputs["total"].item()


async def main():
    with bc.load(net, max_working_memories=2, hang_timeout=60) as model:
        print("totals:", await asyncio.gather(*(stream(model, step) for step in (1, 2, 3))))


asyncio.run(main())
