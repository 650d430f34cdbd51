"""Times candidate tiles of `cl`'s GPU kernels on a spread of shapes, for `gpu_costs.py`."""

from __future__ import annotations

import itertools
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict, astuple
from typing import Any, NamedTuple

import numpy as np

import backend_core as bc
from backend_core.plugin import RunSizes
from backends.cl.codegen.fused_op import FusedOp
from backends.cl.codegen.launch import DoesNotFit
from backends.cl.compiler.dispatch import Dispatcher
from backends.cl.compiler.lowering import lower
from backends.cl.runtime.launch import BuiltLaunch
from backends.cl.tuning.bench import KernelBench
from backends.cl.workloads.gpu import costs, gemm, prologue, separable, tensor_gemm, warpgroup_gemm
from backends.cl.workloads.gpu.product import GemmProblem
from backends.cl.workloads.gpu.tiles import AnyTile, PersistentTile, TensorTile, Tile, WarpgroupTile

# fmt: off
_PORTABLE = [Tile(*fields) for fields in [
    (16, 8, 8, 4, 1, 2, 2, 1), (8, 8, 8, 2, 1, 4, 2, 1), (8, 8, 8, 2, 2, 2, 2, 1),
    (4, 8, 8, 2, 4, 2, 2), (16, 8, 4, 1, 1, 4, 2, 1), (32, 4, 4, 1, 1, 8, 2), (8, 8, 4, 1, 1, 4, 2),
    (8, 8, 4, 1, 4, 4, 2), (4, 8, 4, 1, 8, 2, 2), (4, 4, 4, 1, 16, 2, 2), (1, 4, 1, 1, 16, 2, 0),
    (1, 4, 1, 1, 64, 4, 0), (2, 8, 4, 2, 16, 1, 0), (1, 8, 8, 1, 32, 2, 0),
]]
_UNSTAGED = [TensorTile(*fields, 0) for fields in [
    (4, 1, 4, 4, 1, 1), (4, 1, 4, 2, 1, 1), (4, 1, 2, 2, 1, 2), (2, 1, 2, 2, 1, 2),
    (1, 1, 4, 2, 8, 2), (1, 1, 4, 2, 4, 2), (1, 1, 2, 2, 4, 2), (1, 1, 2, 1, 8, 4),
    (1, 1, 2, 2, 8, 2), (1, 1, 2, 2, 8, 4), (1, 1, 1, 1, 8, 6), (2, 1, 2, 2, 4, 3),
    (2, 2, 2, 2, 2, 3), (4, 2, 2, 2, 1, 3), (1, 2, 4, 2, 4, 3),
]]
_STAGED = [TensorTile(*fields) for fields in [
    (1, 4, 12, 2, 1, 2, 3), (1, 4, 8, 2, 1, 2, 3), (1, 4, 8, 2, 1, 1, 4), (2, 2, 8, 2, 1, 1, 4),
    (1, 2, 4, 2, 2, 2, 4), (1, 2, 4, 2, 4, 2, 2), (1, 2, 8, 2, 4, 1, 2),
]]
_WARPGROUP = [WarpgroupTile(*fields) for fields in [
    (2, 1, 128, 3, 0), (1, 2, 128, 2, 0), (1, 1, 128, 4, 1), (1, 2, 64, 3, 0), (1, 1, 128, 3, 0),
    (1, 1, 96, 3, 0), (1, 1, 64, 4, 0), (2, 1, 64, 4, 0), (1, 1, 64, 12, 1), (2, 1, 256, 4, 1),
    (2, 1, 192, 4, 1), (2, 1, 128, 6, 1), (2, 1, 96, 6, 1), (2, 1, 64, 8, 1), (1, 2, 32, 3, 0),
    (1, 1, 32, 8, 1), (1, 1, 192, 3, 0),
]]
_PERSISTENT = [PersistentTile(*fields) for fields in [
    (1, 1, 32, 12, 1), (1, 1, 64, 12, 1), (1, 1, 96, 8, 1), (1, 1, 128, 8, 1), (1, 1, 160, 6, 1),
    (1, 1, 192, 6, 1), (1, 2, 64, 8, 1), (1, 2, 96, 6, 1), (1, 2, 128, 6, 2), (1, 2, 96, 6, 2),
    (1, 2, 64, 8, 2), (1, 1, 192, 6, 2), (1, 1, 128, 8, 2), (2, 1, 256, 4, 1), (2, 1, 192, 4, 1),
    (2, 1, 128, 6, 1),
]]
CANDIDATES: dict[str, Sequence[AnyTile]] = {
    "portable": _PORTABLE,
    "tensor": _UNSTAGED + _STAGED,
    "warpgroup": _WARPGROUP,
    "persistent": _PERSISTENT,
    "portable_prologue": [_PORTABLE[index] for index in (1, 2, 4, 7, 8, 9)],
    "tensor_prologue": [_UNSTAGED[index] for index in (0, 2, 4, 6, 7, 8, 11, 12, 13)],
    "warpgroup_prologue": _WARPGROUP[:8],
    "portable_separable": [Tile(*fields) for fields in [
        (16, 8, 4, 1, 1, 4, 2, 1), (4, 8, 4, 1, 8, 2, 2), (2, 8, 4, 1, 16, 2, 2),
    ]],
    "tensor_separable": [TensorTile(*fields, 0) for fields in [
        (4, 1, 2, 2, 1, 1), (1, 1, 2, 6, 4, 1), (1, 1, 1, 4, 4, 1), (1, 1, 1, 2, 8, 1),
        (1, 1, 1, 4, 8, 1),
    ]],
}
# fmt: on
_KERNELS = {
    "portable": gemm.gpu_gemm,
    "tensor": tensor_gemm.tensor_gemm,
    "warpgroup": warpgroup_gemm.warpgroup_gemm,
    "persistent": warpgroup_gemm.warpgroup_gemm,
    "prologue": prologue.prologue_gemm,
    "separable": separable.gpu_separable,
}
_PROBLEMS, _REPEATS = 160, 16
_MOST_PRODUCTS, _MOST_VALUES, _MOST_WEIGHTS = 3e10, 4e7, 3e6
_MOST_TILES = 50_000
"""A tile that is that small for its problem is never the choice."""


class ConvolutionShape(NamedTuple):
    """A problem to time. With a window of 1, it stands for a matmul too."""

    batch: int
    side: int
    inputs: int
    outputs: int
    window: int


class Sample(NamedTuple):
    """The microseconds of one tile on one problem."""

    table: str
    tile: Sequence[int]
    problem: int
    sizes: Sequence[int]
    alone: float
    merged: float | None


def problems() -> list[ConvolutionShape]:
    """Drawn at random, from one row to a large batch of images. They are no network's."""
    random, found = np.random.default_rng(0), []
    images = [(1, 1), (16, 1), (1, 6), (1, 8), (1, 11), (1, 15), (1, 20), (1, 27), (1, 36), (1, 60)]
    images += [(8, 16), (24, 16), (16, 27), (32, 30), (32, 52), (32, 100)]
    channels = [16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072]
    while len(found) < _PROBLEMS:
        batch, side = images[len(found) % len(images)]
        inputs, outputs = random.choice(channels, 2).tolist()
        window = 3 if side > 1 and random.random() < 0.4 else 1
        rows, weights = batch * side**2, inputs * outputs * window**2
        small = rows * max(inputs, outputs) <= _MOST_VALUES and weights <= _MOST_WEIGHTS
        if small and rows * weights <= _MOST_PRODUCTS:
            found.append(ConvolutionShape(batch, side, inputs, outputs, window))
    return found


def measure(processes: int) -> dict[str, Any]:
    """Processes compile and prepare side by side, and take turns to time."""
    work = [(name, tile) for name, tiles in CANDIDATES.items() for tile in tiles]
    shares = [[work[n] for n in part] for part in np.array_split(range(len(work)), processes)]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(processes, spawn) as pool:
        parts = list(pool.map(_measure_share, shares, itertools.repeat(manager.Lock())))
    return parts[0] | {"samples": [sample for part in parts for sample in part["samples"]]}


def _measure_share(
    share: Sequence[tuple[str, AnyTile]], turn: AbstractContextManager[Any]
) -> dict[str, Any]:
    samples = []
    with bc.Runtime() as runtime:
        for table, group in itertools.groupby(share, lambda entry: entry[0]):
            tiles, halves = [tile for _, tile in group], not table.startswith("portable")
            with runtime.select(["cl"], {"cl": {"fp16": halves}}) as (backend,):
                dispatcher: Dispatcher = backend.model_context
                target = dispatcher.target
                needs = {"portable": True, "tensor": target.tensor_cores}
                if needs.get(table.partition("_")[0], target.warpgroups):
                    samples += _measure_table(table, tiles, dispatcher, turn)
    facts = {"device": dispatcher.device.handle.name.strip(), "megahertz": target.device.megahertz}
    return facts | {"compute_units": target.device.compute_units, "samples": samples}


def _measure_table(
    table: str, tiles: Sequence[AnyTile], dispatcher: Dispatcher, turn: AbstractContextManager[Any]
) -> list[Sample]:
    samples, (kernel, _, fused) = [], table.partition("_")
    for number, shape in enumerate(problems()):
        if fused and shape.window > 1:
            continue
        op = _op(shape, fused, dispatcher)
        bench, sizes = KernelBench(op, dispatcher.device), GemmProblem.of(op).sizes
        sizes = sizes if kernel == "portable" else sizes._replace(depth=2 * sizes.depth)
        for tile in (tile for tile in tiles if costs.tile_count(tile, sizes) <= _MOST_TILES):
            try:
                (built,) = dispatcher.build_launches(_KERNELS[fused or kernel](op, **asdict(tile)))
            except DoesNotFit:
                continue
            times = time_launch(built, bench, dispatcher, turn)
            samples.append(Sample(table, astuple(tile), number, sizes, *times))
    return samples


def time_launch(
    built: BuiltLaunch,
    bench: KernelBench,
    dispatcher: Dispatcher,
    turn: AbstractContextManager[Any],
) -> tuple[float, float | None]:
    """Alone, by the device's clock; and if it can be merged, as one of many in a row."""
    alone, queue, sequences = bench.bind([built]), dispatcher.device.stream(), []
    for count in (3, 3 + _REPEATS):
        dispatcher.merger.begin_plan()
        planned = dispatcher.merger.add([built] * count)
        dispatcher.merger.end_plan()
        if planned[0].sequence:
            sequences.append([x.bind(alone.handles, queue, RunSizes()) for x in planned])

    def microseconds(steps: Sequence[Any]) -> float:
        start = time.perf_counter()
        for step in steps:
            step()
        queue.finish()
        return (time.perf_counter() - start) * 1e6

    for steps in sequences:
        microseconds(steps)
    with turn:
        plain = min(bench.time(alone) for _ in range(3))
        totals = [min(microseconds(steps) for _ in range(4)) for steps in sequences]
    return plain, (totals[1] - totals[0]) / _REPEATS if totals else None


def _op(shape: ConvolutionShape, fused: str, dispatcher: Dispatcher) -> FusedOp:
    """A convolution with a bias and a ReLU, on tensors as they are inside a network."""
    net, random = bc.Network(), np.random.default_rng(0)

    def convolve(x: bc.Tensor, outputs: int, window: int, groups: int = 1) -> bc.Tensor:
        filters = random.random((outputs, shape.inputs // groups, window, window), np.float32) - 0.5
        settings = {"padding": window // 2, "groups": groups, "layout": "channels_last"}
        return net.relu(net.convolution(x, filters, np.ones(outputs, np.float32), **settings))

    x = net.softmax(net.input("x", (shape.batch, shape.side, shape.side, shape.inputs)))
    if fused == "prologue":
        vectors = (net.constant(random.random(shape.inputs, np.float32)) for _ in range(4))
        shared, x = x, net.relu(net.apply(bc.layers.BatchNormalization(axis=3), x, *vectors))
        net.output("also", net.softmax(shared))
    elif fused:
        x = convolve(x, shape.inputs, 3, shape.inputs)
    net.output("y", net.softmax(convolve(x, shape.outputs, shape.window)))
    _, ops = lower(bc.SubgraphView(net.layers, net.outputs.values()), dispatcher.target)
    return [op for op in ops if op.anchor and op.anchor.type == "Convolution"][-1]
