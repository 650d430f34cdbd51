"""Backends that raise, crash or hang."""

import ctypes
import os
import time

import numpy as np

from backend_core import layers
from backend_core.plugin import (
    Stream,
    Workload,
    hookimpl,
)

from .correct import Correct, reference


class FailsToBuild(Correct):
    def workload(self, layer, options):
        raise RuntimeError("no kernel for this size")


class Crashes(Correct):
    def compute(self, layer, *arrays):
        if layer.output.dtype == np.float16:
            ctypes.string_at(0)
        return reference(layer, *arrays)


class Exits(Correct):
    def compute(self, layer, *arrays):
        print("a line on stdout")
        if layer.output.dtype == np.float16:
            print("the driver gives up \x1b[0m")
            os._exit(3)
        return reference(layer, *arrays)


class Hangs(Correct):
    def compute(self, layer, *arrays):
        while layer.output.dtype == np.float16:
            time.sleep(1)
        return reference(layer, *arrays)


class CrashesAtNode(Correct):
    """Without a `node`, it does so at every layer."""

    def workload(self, layer, options):
        if options["node"] in ("", *layer.origins):
            return Workload(lambda buffers: self.give_up)
        return super().workload(layer, options)

    def give_up(self):
        ctypes.string_at(0)


class HangsAtNode(CrashesAtNode):
    def give_up(self):
        time.sleep(1000)


class Queue(Stream):
    def __init__(self):
        self.pending = []

    def finish(self):
        while self.pending:
            self.pending.pop(0)()


class CrashesLater(CrashesAtNode):
    """Its steps are queued, and run only when the engine waits for them."""

    takes = layers.Descriptor

    @hookimpl
    def create_stream(self):
        return Queue()

    def workload(self, layer, options):
        inner = super().workload(layer, options)
        return Workload(lambda b: lambda: b.stream.pending.append(inner.bind(b)))
