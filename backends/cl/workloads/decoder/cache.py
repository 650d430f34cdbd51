"""The kernel that updates a key-value cache, and can apply rotary embedding to the new keys."""

from backend_core import layers
from backend_core.sizes import is_symbolic, same

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch
from ...selection.implementations import LayoutRequirements, implements
from ...selection.ranks import Rank
from .rotary import follows_rotation, pass_source

_CPU_SPAN = 64
"""How many cache positions one CPU loop iteration handles. Those already in place are skipped."""
_GPU_SPANS, _GPU_PROMPT_SPANS = 16, 512
"""How many parts a GPU divides each head of a growing cache into: for one token, and for a prompt.

The counts are fixed, so that a token's launch does not grow with the cache.
"""


@implements(layers.CacheUpdate, needs=lambda layer, target: LayoutRequirements(output_axis=3))
def cache_update(op: FusedOp, rotates: bool = False) -> list[Launch]:
    new, cache, starts = op.layer.inputs
    batch, heads, length, depth = op.output.shape
    index_map = [[0], [1], [2], [3]]
    kernel = KernelBuilder(op, "decoder/cache_update")
    width = pass_source(kernel, op.chain[0] if rotates else op, index_map)
    if op.target.schedule == "cpu":
        lanes, span, spans = 1, _CPU_SPAN, -(-length // _CPU_SPAN)
    elif not is_symbolic(length):
        lanes, span, spans = depth // width, 1, length
    else:
        spans = _GPU_SPANS if same(new.shape[2], 1) else _GPU_PROMPT_SPANS
        lanes, span = depth // width, -(-length // spans)
    kernel.read("cache", cache, index_map)
    kernel.read("starts", starts, [[0]])
    kernel.define(width=width)
    kernel.integers(heads=heads, length=length, depth=depth, lanes=lanes, spans=spans)
    kernel.integers(span=span, steps=new.shape[2], past=cache.shape[2])
    kernel.device_assert("the new steps start outside the cache, or end beyond its room")
    kernel.result(index_map)
    return [kernel.launch_over(batch * heads * spans * lanes, depth * _CPU_SPAN)]


@implements(layers.CacheUpdate, rank=Rank.MULTI_OP, absorbs=follows_rotation)
def rotated_cache_update(op: FusedOp) -> list[Launch]:
    return cache_update(op, rotates=True)
