"""Backends that misuse memory: their own, their inputs', or what lies beside their outputs."""

import ctypes
import threading

import numpy as np

from backend_core import layers
from backend_core.plugin import (
    Workload,
    hookimpl,
)

from .correct import Correct, OnDevice, Pool, reference


class ModifiedInput(Correct):
    def compute(self, layer, *arrays):
        result = reference(layer, *arrays)
        arrays[0][...] = 0
        return result


class UnclearedScratch(Correct):
    """It counts on its scratch being zero, which fresh memory often is."""

    def workload(self, layer, options):
        def bind(buffers):
            zeros = buffers.scratch[0].view(layer.output.dtype).reshape(layer.output.shape)
            return lambda: np.add(zeros, reference(layer, *buffers.inputs), out=buffers.outputs[0])

        return Workload(bind, scratch=[layer.output.info.nbytes])


class UnwrittenTail(Correct):
    def workload(self, layer, options):
        def bind(buffers):
            def step():
                result = reference(layer, *buffers.inputs).ravel()
                buffers.outputs[0].reshape(-1)[:-1] = result[:-1]

            return step

        return Workload(bind)


class SharedScratch(Correct):
    """Its temporary belongs to the workload, which all threads share."""

    def workload(self, layer, options):
        temporary = np.empty(layer.output.shape, layer.output.dtype)
        return Workload(
            lambda buffers: [
                lambda: np.copyto(temporary, reference(layer, *buffers.inputs)),
                lambda: np.copyto(buffers.outputs[0], temporary),
            ]
        )


class ForgottenStream(Correct):
    """It works in the background, but gives the engine no stream to wait on."""

    def workload(self, layer, options):
        inner = super().workload(layer, options)
        return Workload(lambda buffers: lambda: threading.Timer(0.2, inner.bind(buffers)).start())


class KeptBuffers(Correct):
    def __init__(self):
        self.kept = []

    def workload(self, layer, options):
        inner = super().workload(layer, options)
        return Workload(lambda buffers: self.kept.append(buffers) or inner.bind(buffers))


class FunctionsOfAddresses(OnDevice):
    """Its workloads take arrays, and its memory gives none."""

    @hookimpl
    def create_backend_context(self):
        pool = Pool()
        pool.view = lambda handle: handle.offset
        return pool


class DeviceLeak(OnDevice):
    @hookimpl
    def after_load(self, context):
        context.allocate(16)


class ModifiedWeights(OnDevice):
    takes = layers.MatMul

    def compute(self, layer, *arrays):
        result = reference(layer, *arrays)
        np.abs(arrays[1], out=arrays[1])
        return result


class NativeLeak(Correct):
    """What it keeps is in a library of its own, which only the backend can count."""

    held = 0

    @hookimpl
    def after_load(self):
        self.held += 64

    @hookimpl
    def allocated_bytes(self):
        return self.held


class Overrun(Correct):
    """It stores whole vectors, past the end of its output."""

    def workload(self, layer, options):
        inner = super().workload(layer, options)

        def bind(buffers):
            (y,) = buffers.outputs
            return [lambda: ctypes.memset(y.ctypes.data + y.nbytes, 0, 12), inner.bind(buffers)]

        return Workload(bind)
