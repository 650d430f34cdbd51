"""Handles the requests of the backend `remote`: open a backend, store weights, load and run.

Each object that is kept between requests has an integer handle, which the client chooses.
"""

from __future__ import annotations

import logging
import platform
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import numpy as np

from ..errors import BackendError, BackendUnavailableError, Error, OptionError
from ..graph.builder.network import Network
from ..graph.constant import Array
from ..optimizer.partition.placement import PlacementRow
from ..plugin.declarations import parsed_option
from ..registry.backend import REFERENCE, REMOTE, Backend
from ..runtime.loaded_network import LoadedNetwork
from ..runtime.runtime import Runtime
from ..runtime.selection import OptimizedNetwork, Selection, optimize
from .channel import PROTOCOL_VERSION, Message
from .support import support_answers
from .weights import WeightsMissing, WeightStore

log = logging.getLogger("backend_core")

_POSITION = "\0"
"""The prefix of a tag that is added to each layer's `origins`, to hold the layer's index.

Origins survive optimization, so each row of a placement can be traced to the client's layer.
"""


@dataclass
class _ServedPartition:
    selection: Selection
    network: Network
    optimized: OptimizedNetwork
    loaded: LoadedNetwork | None = None


class Server:
    def __init__(self, runtime: Runtime):
        self._runtime = runtime
        self._weights = WeightStore()
        self._selections: dict[int, Selection] = {}
        self._partitions: dict[int, _ServedPartition] = {}
        self._devices: list[Backend] = []
        self._handlers: dict[str, Callable[..., Message]] = {
            "hello": self._hello,
            "open": self._open,
            "weights": self._store,
            "support": self._support,
            "optimize": self._optimize,
            "load": self._load,
            "run": self._run,
            "memory": self._memory,
        }

    def answer(self, request: Message) -> Message:
        """Handle one request and return the reply. An exception becomes an error reply."""
        log.addHandler(warnings := _WarningCollector())
        try:
            fields = request.fields
            self._release(fields.get("release", ()))
            if (handler := self._handlers.get(fields["request"])) is None:
                raise BackendError(f"the worker knows no request {fields['request']!r}")
            reply = handler(*request.blocks, **fields.get("arguments", {}))
            # What is handed back is the other side's to place, and so to warn of.
            texts = [] if reply.fields.get("handed_back") else warnings.texts
            return Message({"reply": reply.fields, "warnings": texts}, reply.blocks)
        except (Exception, WeightsMissing) as error:
            return failure_reply(error)
        finally:
            log.removeHandler(warnings)

    def _hello(self, **other: object) -> Message:
        release = metadata.version("backend-core")
        return Message({"protocol": PROTOCOL_VERSION, "release": release})

    def _open(self, *, model: int, backend: str, options: Mapping[str, Any]) -> Message:
        """Open a backend for the client's model number `model`, and reply with its description.

        An empty `backend` means the first that is available. `ref` is opened as a fallback, to
        convert layouts and to take the layers that the backend rejects.
        """
        from ..formats.onnx.exact import layer_types

        statuses = self._runtime.backends(backend) if backend else self._runtime.backends()
        chosen = next((status for status in statuses if status.available), statuses[0])
        if chosen.id == REMOTE:
            raise OptionError("a worker starts no commands, so it does not serve `remote`")
        if chosen.info is None:
            raise BackendUnavailableError(chosen.problem)
        name, declared = (backend or chosen.id).removesuffix(":0"), chosen.info.options
        typed = {x.name: parsed_option(x, options[x.name]) for x in declared if x.name in options}
        order = list(dict.fromkeys([name, REFERENCE]))
        selection = self._runtime.select(order, {name: {**options, **typed}})
        self._selections[model] = selection
        opened = next(iter(selection))
        if not any(map(opened.shares_device, self._devices)):
            self._devices.append(opened)
        versions = [opened.instance.driver, f"backend-core {metadata.version('backend-core')}"]
        return Message(
            {
                "description": f"{name} on {platform.machine()}: {opened.instance.description}",
                "driver": "; ".join(filter(None, versions)),
                "skipped_passes": sorted(opened.capabilities.skipped_passes),
                "layer_types": [kind.__name__ for kind in layer_types()],
            }
        )

    def _store(self, *blocks: Array, handles: Sequence[int]) -> Message:
        self._weights.blocks.update(zip(handles, blocks, strict=True))
        return Message({})

    def _support(self, data: Array, *, model: int, weights: Sequence[int | None]) -> Message:
        network = self._weights.network(data.tobytes(), weights)
        return Message({"answers": list(support_answers(network, self._selections[model]))})

    def _optimize(
        self, data: Array, *, model: int, partition: int, weights: Sequence[int | None]
    ) -> Message:
        network, selection = self._weights.network(data.tobytes(), weights), self._selections[model]
        network.layers = [
            replace(layer, origins=(*layer.origins, f"{_POSITION}{position}"))
            for position, layer in enumerate(network)
        ]
        optimized = optimize(network, selection, passes=False)
        served = self._partitions[partition] = _ServedPartition(selection, network, optimized)
        return Message({"handed_back": _handed_back(served, optimized.placement)})

    def _load(self, *, partition: int) -> Message:
        served = self._partitions[partition]
        served.loaded = self._runtime.load(served.optimized)
        return Message({"handed_back": _handed_back(served, served.loaded.placement)})

    def _run(self, *blocks: Array, partition: int, timed: bool) -> Message:
        served = self._partitions[partition]
        if served.loaded is None:
            raise BackendError("the partition is not loaded")
        inputs = {
            name: np.frombuffer(block.data, tensor.dtype).reshape(tensor.shape)
            for (name, tensor), block in zip(served.network.inputs.items(), blocks, strict=True)
        }
        outputs = list(served.loaded.run(inputs).values())
        return Message({"times": list(_times(served.loaded, inputs)) if timed else []}, outputs)

    def _memory(self) -> Message:
        counts = [device.call("allocated_bytes", int) for device in self._devices]
        known = [count for count in counts if count is not None]
        return Message({"bytes": sum(known) if known else None})

    def _release(self, handles: Sequence[int]) -> None:
        for handle in handles:
            self._weights.blocks.pop(handle, None)
            if (served := self._partitions.pop(handle, None)) and served.loaded:
                served.loaded.close()
            if selection := self._selections.pop(handle, None):
                kept = self._partitions.items()
                self._partitions = {k: v for k, v in kept if v.selection is not selection}
                selection.close()


def failure_reply(error: BaseException) -> Message:
    """Return a reply with the error's class name and text, and print any underlying traceback."""
    if error.__cause__ or not isinstance(error, Error):
        traceback.print_exception(error.__cause__ or error, limit=-3)
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return Message({"error": type(error).__name__, "text": text})


def _handed_back(served: _ServedPartition, placement: Sequence[PlacementRow]) -> list[Any]:
    """Return (index, reason) for each layer of a partition that the backend ended up refusing."""
    reasons = {}
    for row in placement:
        if row.backend != served.selection.ids[0]:
            position = int(row.origins[-1].removeprefix(_POSITION))
            # A transpose to the backend's layout is the host's work, as it is in one process.
            if row.type != "Transpose" or served.network.layers[position].type == "Transpose":
                reasons[position] = next((reason for _, reason in row.refusals), "")
    return list(reasons.items())


def _times(loaded: LoadedNetwork, inputs: Mapping[str, Array]) -> Iterator[tuple[str, int, int]]:
    """Profile one run, and yield (name, start, end) for each kernel of each layer or copy.

    A layer or copy with no kernels is yielded itself. The spans are laid end to end, which takes
    out the profiler's waits.
    """
    clock = 0
    for event in loaded.profile(inputs).runs[0].walk():
        if event.kind in ("layer", "copy"):
            for part in event.children or [event]:
                name = event.name if part is event else f"{event.name}: {part.name}"
                yield name, clock, (clock := clock + part.duration)


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())
