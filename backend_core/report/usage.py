"""How much working memory is live at each step of a run."""

import itertools
from collections import Counter

from ..graph.layer import AnyLayer
from ..graph.tensor import Tensor
from ..runtime.selection import OptimizedNetwork


def live_bytes(stage: OptimizedNetwork) -> list[tuple[AnyLayer, dict[str, int]]]:
    """Return (layer, live tensor bytes by backend id) for each workload, in running order.

    A fused workload is given as its first layer. Aliases and shared tensors count once. Weights and
    scratch memory do not count.
    """
    storage = {x: entry for part in stage.partitions for x, entry in part.storage.items()}
    copies = {(edge.tensor, edge.destination.id) for edge in stage.edges if edge.kind == "copy"}
    steps = [(part.backend.id, task) for part in stage.partitions for task in part.tasks]
    buffers: dict[Tensor, tuple[Tensor, str]] = {}
    spans: dict[tuple[Tensor, str], list[int]] = {}

    def buffer(x: Tensor, backend: str) -> tuple[Tensor, str]:
        views = []
        while (x, backend) not in copies and x not in buffers and x in storage:
            if (base := storage[x].alias) is None:
                break
            views.append(x)
            x = base
        found = (x, backend) if (x, backend) in copies else buffers.setdefault(x, (x, backend))
        buffers.update(dict.fromkeys(views, found))
        return found

    def use(key: tuple[Tensor, str], time: int) -> None:
        span = spans.setdefault(key, [time, time])
        span[:] = min(span[0], time), max(span[1], time)

    for time, (backend, task) in enumerate(steps):
        for x in task.layer.inputs + task.layer.outputs:
            if not x.constant:
                if (x, backend) in copies and (x, backend) not in spans and x in buffers:
                    use(buffers[x], time)
                use(buffer(x, backend), time)
    for tensors, time in ((stage.inputs.values(), 0), (stage.outputs.values(), len(steps) - 1)):
        for x in buffers.keys() & tensors:
            use(buffers[x], time)
    changes = {backend: Counter[int]() for backend in stage.backends.ids}
    for (x, backend), (first, last) in spans.items():
        nbytes = storage[x].nbytes if x in storage else x.info.nbytes
        changes[backend].update({first: nbytes, last + 1: -nbytes})
    levels = {
        backend: list(itertools.accumulate(change[time] for time in range(len(steps))))
        for backend, change in changes.items()
    }
    return [
        (task.originals[0], {backend: level[time] for backend, level in levels.items()})
        for time, (_, task) in enumerate(steps)
    ]
