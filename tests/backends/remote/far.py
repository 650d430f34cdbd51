"""Backends for the worker's side of a test. What they get right, they leave to `ref`."""

import ctypes
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import backend_core as bc
from backend_core import layers
from backend_core.plugin import (
    BackendInfo,
    Capabilities,
    Instance,
    OptimizationViews,
    Option,
    Precision,
    Support,
    Workload,
    hookimpl,
)
from backends.ref import plugin as ref

print("far.py was imported")

KILL, CRASH, HANG, LOCK, LOSE, RAISE = range(101, 107)
"""As the first element of a layer's input, each makes the backend misbehave."""


@dataclass(frozen=True)
class Double(layers.Descriptor):
    def infer(self, inputs):
        return inputs


@hookimpl
def backend_info():
    options = [
        Option("wrong", str, "", "The layer to get wrong."),
        Option("hand_back", str, "", "The layer to hand back."),
        Option("largest", float, 0.0, "The largest weight that it takes, if not 0."),
        Option("coarse", bool, False, "Whether to declare half precision."),
        Option("layout", str, "", "The only layout that it takes."),
    ]
    skipping = Capabilities(skipped_passes=frozenset({"fold_scale_and_bias"}))
    return BackendInfo("far", (1, 1), options=options, capabilities=skipping)


@hookimpl
def list_instances():
    return [Instance("Far 9000", driver=f"process {os.getpid()}")]


@hookimpl
def preferred_layout(options):
    return options["layout"] or None


@hookimpl
def is_layer_supported(layer, options):
    if not isinstance(layer.descriptor, (Double, layers.Arithmetic, layers.Reshape)):
        return Support.no(f"the Far 9000 has no {layer.type}")
    if getattr(layer.descriptor, "layout", options["layout"]) != options["layout"] != "":
        return Support.no("wrong layout")
    weights = (x.value for x in layer.inputs if x.constant and options["largest"])
    return Support(all(x.max() <= options["largest"] for x in weights), "a weight is too large")


@hookimpl
def layer_precision(options):
    return Precision(floats="float16", steps=1) if options["coarse"] else None


@hookimpl
def optimize_subgraph_view(subgraph, options):
    views = OptimizationViews(subgraph)
    views.fail([x for x in subgraph if x.name == options["hand_back"]], "on second thoughts, no")
    return views


@hookimpl
def create_workload(layer, options):
    if isinstance(layer.descriptor, Double):
        return Workload.of_function(lambda x: 2 * x)

    def bind(buffers):
        step = ref.create_workload(layer, None, None, {}).bind(buffers)

        def spoil():
            if layer.name == options["wrong"]:
                np.negative(buffers.outputs[0], buffers.outputs[0])

        return [lambda: _misbehave(buffers.inputs[0].flat[0]), step, spoil]

    return Workload(bind)


def _misbehave(how):
    print("a print", sys.stdin.read())
    os.write(1, b"and a write from C\n")
    if how == KILL:
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == CRASH:
        ctypes.string_at(0)
    elif how == HANG:
        Path(os.environ.get("FAR_HANGING", os.devnull)).write_text("hanging")
        time.sleep(1000)
    elif how == LOCK:
        ctypes.PyDLL(None).sleep(1000)
    elif how == LOSE:
        raise bc.DeviceLostError("the cable is out")
    elif how == RAISE:
        raise ValueError("bad luck")
