"""Wraps the built launches of a fused op as the engine's Workload."""

from collections.abc import Sequence

from backend_core import Constant, Tensor
from backend_core.plugin import Buffers, Step, Workload

from ..codegen.fused_op import FusedOp
from ..codegen.launch import KernelOperand, Scratch, SizedTable
from ..runtime.merged import PlannedLaunch
from ..runtime.stream import queue_of

ALIAS = Workload(lambda buffers: [], inputs=[], resizes=True)
"""The empty workload, for a layer whose outputs are views of its input's memory."""


def workload_of(op: FusedOp, launches: Sequence[PlannedLaunch]) -> Workload:
    """Wrap an op's launches as a Workload whose inputs are the operands that they read.

    Tensors that stay inside the op become scratch memory.
    """
    outputs = op.outputs
    inner = {stage.output: stage.layout(stage.output) for stage in op.chain[:-1]}
    scratch: dict[KernelOperand, int] = {}
    inputs: list[Tensor | Constant] = []
    for operand in dict.fromkeys(x for each in launches for x in each.built.launch.operands):
        if isinstance(operand, SizedTable):
            continue
        if isinstance(operand, Scratch):
            scratch[operand] = operand.nbytes
        elif isinstance(operand, Tensor) and operand in inner:
            scratch[operand] = inner[operand].size * inner[operand].dtype.itemsize
        elif operand not in outputs:
            inputs.append(operand)

    def bind(buffers: Buffers) -> list[Step]:
        keys: list[KernelOperand] = [*inputs, *scratch, *outputs]
        places = [*buffers.inputs, *buffers.scratch, *buffers.outputs]
        handles = dict(zip(keys, places, strict=False))
        return [
            launch.bind(handles, queue_of(buffers.stream), buffers.sizes) for launch in launches
        ]

    return Workload(bind, inputs, list(scratch.values()), resizes=True)
