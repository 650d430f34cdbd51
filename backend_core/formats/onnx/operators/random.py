"""Random numbers. The host draws them anew in each run, and gives them to a stage as an input."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.network import Network
from ....graph.template import Control, Expansion, Node, RunTemplate
from ....graph.tensor import Shape, Tensor, TensorInfo, TensorSpec
from ..table import Ints, reads
from ..tensors import data_type
from .common import continued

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


def _drawn(node: Node, shape: Ints, dtype: int, seed: float | None, draw: _Draw) -> Expansion:
    like: Tensor | None = node.optional(0)
    kind = like.dtype if like and not dtype else data_type(dtype)
    info = TensorInfo(like.shape if like else shape, kind)
    require(info.is_float, f"cannot draw {info.dtype}")
    node.limits.check("tensor_bytes", info.nbytes, f"the output of node {node.name!r}")
    generator = np.random.default_rng(None if seed is None else int(np.float32(seed).view("u4")))
    control = Control(functools.partial(_drive, info, generator, draw), [TensorSpec.of(info)])
    return continued(node, (), lambda _: control)


def _drive(
    info: TensorInfo,
    generator: "np.random.Generator",
    draw: _Draw,
    arguments: Sequence[Array | None],
    run: RunTemplate,
) -> list[Array]:
    with np.errstate(all="ignore"):
        return [np.asarray(draw(generator, info.shape)).astype(info.dtype)]
