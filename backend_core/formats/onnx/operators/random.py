"""Random numbers. The host draws them anew in each run, and gives them to a stage as an input."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ....frontend.imported import Control, Expansion, Lowering, Node, Operation, RunBody
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.tensor import DType, Shape, Tensor, TensorInfo, TensorSpec
from ..table import Ints, reads
from ..tensors import data_type
from .common import continued, private_name, widened

_NOTE = "drawn on the host; a `seed` does not give another runtime's numbers"
_Draw = Callable[["np.random.Generator", Shape], Array]  # Quoted, as numpy loads it on first use.


@reads("RandomNormal", "RandomNormalLike", note=_NOTE)
def random_normal(
    net: Network,
    node: Node,
    *,
    mean: float,
    scale: float,
    shape: Ints = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Expansion:
    return _drawn(node, shape, dtype, seed, lambda rng, size: mean + scale * rng.normal(size=size))


@reads("RandomUniform", "RandomUniformLike", note=_NOTE)
def random_uniform(
    net: Network,
    node: Node,
    *,
    low: float,
    high: float,
    shape: Ints = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Expansion:
    return _drawn(node, shape, dtype, seed, lambda rng, size: low + (high - low) * rng.random(size))


@reads("Bernoulli", note=_NOTE)
def bernoulli(net: Network, node: Node, *, dtype: int = 0, seed: float | None = None) -> Expansion:
    """1 with the input's probability. The standard's own expansion has it the wrong way round."""
    chances = widened(net, node.input(0))
    kind = data_type(dtype) if dtype else node.input(0).dtype
    draw = _source(node, chances.info, seed, lambda rng, size: rng.random(size, chances.dtype))
    names = private_name(node, "drawn"), private_name(node, "chances")
    operations = [
        Operation(node.name, node.type, (), names[:1], draw),
        Operation(node.name, node.type, names, node.output_names, functools.partial(_below, kind)),
    ]
    return Expansion(operations, {names[1]: chances})


def _below(dtype: DType, node: Node) -> Tensor:
    return node.network.cast(node.network.compare(node.input(0), node.input(1), "less"), dtype)


def _drawn(node: Node, shape: Ints, dtype: int, seed: float | None, draw: _Draw) -> Expansion:
    """The second operation has no input, so the one that gives the shape need not be computed."""
    like = node.optional(0)
    kind = like.dtype if like and not dtype else data_type(dtype)
    return continued(
        node, (), _source(node, TensorInfo(like.shape if like else shape, kind), seed, draw)
    )


def _source(node: Node, info: TensorInfo, seed: float | None, draw: _Draw) -> Lowering:
    require(info.is_float, f"cannot draw {info.dtype}")
    node.limits.check("tensor_bytes", info.nbytes, f"the output of node {node.name!r}")
    generator = np.random.default_rng(None if seed is None else int(np.float32(seed).view("u4")))

    def drive(arguments: Sequence[Array | None], run: RunBody) -> list[Array]:
        with np.errstate(all="ignore"):
            return [np.asarray(draw(generator, info.shape)).astype(info.dtype)]

    return lambda _: Control(drive, [TensorSpec.of(info)])
