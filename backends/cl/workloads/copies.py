"""Copy kernels, for layout changes, concatenations, and views that cannot alias their input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from backend_core import Layer, Tensor, layers
from backend_core.sizes import same

from ..codegen import views
from ..codegen.access import TensorAccess
from ..codegen.epilogue import EpilogueBuilder
from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import KernelOperand, Launch
from ..codegen.layout import IndexMap, StridedLayout
from ..selection.implementations import implements
from .pointwise import gpu_width, launch_pointwise, rows_and_columns
from .sweep import launch_sweep, sizes, vector_width


@dataclass(frozen=True, eq=False)
class CopyDescriptor(layers.Descriptor):
    """Describes an internal layer that computes one output of the layer `through` by copying.

    `through` is a Concat, or a view such as a Reshape that could not alias its input. If it is
    None, the layer copies its input to another layout.
    """

    through: Layer[Any] | None
    index: int
    """The index of the output of the layer `through` that this copy produces."""
    done: frozenset[int]
    """The indices of the Concat's inputs that were written in place, and need no copy."""


@implements(CopyDescriptor, fuses=False)
def copies(op: FusedOp) -> list[Launch]:
    plan, inputs, output = op.layer.descriptor, op.layer.inputs, op.output
    source, target = op.layout(inputs[0]), op.layout(output)
    if plan.through and isinstance(plan.through.descriptor, layers.Concat):
        parts = enumerate(zip(inputs, views.concat_parts(plan.through, target), strict=True))
        # A Concat rescales real values, which under "double" a Quantize would not.
        rounding = "half_even" if plan.through.descriptor.rounding == "half_even" else "single"
        left = [(x, part) for index, (x, part) in parts if index not in plan.done and part.size]
        alike = all(
            (x.dtype, x.quantization) == (output.dtype, output.quantization) for x in inputs
        )
        if alike and len(left) > 1 and op.target.schedule != "cpu":
            starts = range(0, len(left), step := _parts_per_launch(output))
            return [_copy_parts(op, left[start : start + step]) for start in starts]
        return [_requantizing_copy(op, tensor, part, rounding) for tensor, part in left]
    if plan.through is None:
        return [copy(op, inputs[0], source, output, target)]
    if layouts := views.output_layouts(plan.through, source):
        return [copy(op, inputs[0], layouts[plan.index], output, target)]
    if seen := target.reshaped(source.shape):
        return [copy(op, inputs[0], source, output, seen)]
    return [reshaping_copy(op, inputs[0], source)]


def reshaping_copy(op: FusedOp, source: KernelOperand, seen: StridedLayout) -> Launch:
    """Return a launch that copies `source`, in layout `seen` of any shape, to the op's output.

    Both sides count their elements in logical order. If the reshape leaves the output's innermost
    axis as it is, that axis is counted apart, and copied in vectors.
    """
    target, kernel = op.layout(op.output), KernelBuilder(op, "reshape")

    def place(layout: StridedLayout, axis: int) -> tuple[int, int]:
        return math.prod(layout.shape[:axis]), layout.shape[axis]

    def apart(layout: StridedLayout, axes: Sequence[int]) -> IndexMap:
        return [[axis for axis in range(len(layout.shape)) if axis not in axes], axes]

    inner = target.order[-1:]
    own = [a for a in seen.order for b in inner if same(place(seen, a), place(target, b))][-1:]
    index_map = apart(target, inner if own else [])
    kernel.read("source", source, apart(seen, own), seen)
    counts = sizes(target.shape, index_map)
    width = vector_width(op.target, kernel.write("target", op.output, index_map), counts[-1])
    return launch_sweep(kernel, counts, width, 8)


def copy(
    op: FusedOp,
    source: Tensor,
    seen: StridedLayout,
    destination: KernelOperand,
    layout: StridedLayout,
) -> Launch:
    """Return a launch that copies `source`, read with layout `seen`, to `destination` in `layout`.

    The two layouts have one shape. Quantized values are copied as they are, with no rescaling.
    """
    index_map = rows_and_columns(layout, [seen], op.target.schedule == "cpu")
    kernel = KernelBuilder(op, "pointwise")
    epilogue = EpilogueBuilder(kernel, layout.shape, index_map)
    output = kernel.write("output", destination, index_map, layout)
    epilogue.bind(source, seen, output.held)
    return _launch(kernel, epilogue, source, output, layout, index_map)


def _parts_per_launch(output: Tensor) -> int:
    """How many Concat inputs one launch can copy, within the portable 1,024 bytes of arguments."""
    return max(1000 // (2 * (20 + 8 * output.rank) + 8), 1)


def _copy_parts(op: FusedOp, parts: Sequence[tuple[Tensor, StridedLayout]]) -> Launch:
    """Return one GPU launch that copies several inputs of a Concat into its output.

    Each of `parts` is an input, and the layout of its slice of the output.
    """
    kernel, total, stores = KernelBuilder(op, "gpu/concat"), 0, []
    for number, (source, part) in enumerate(parts):
        index_map = rows_and_columns(part, [op.layout(source)])
        rows, columns = sizes(part.shape, index_map)
        width = gpu_width(part, index_map)
        epilogue = EpilogueBuilder(kernel, part.shape, index_map)
        epilogue.bind(source, op.layout(source))
        output = kernel.write(f"output{number}", op.output, index_map, part)
        stores.append((epilogue.finish(source, output), width))
        kernel.integers(**{f"first{number}": total, f"spans{number}": columns // width})
        total += rows * (columns // width)
    kernel.integers(**{f"first{len(parts)}": total})
    kernel.define(parts=tuple(stores))
    return kernel.launch_over(total)


def _requantizing_copy(op: FusedOp, source: Tensor, part: StridedLayout, rounding: Any) -> Launch:
    output, seen = op.output, op.layout(source)
    if (source.dtype, source.quantization) == (output.dtype, output.quantization):
        return copy(op, source, seen, output, part)
    assert output.quantization
    piece = Tensor(output.name, output.info.with_shape(source.shape))
    quantize = layers.Quantize(output.dtype, output.quantization, rounding=rounding)
    index_map = rows_and_columns(part, [seen], op.target.schedule == "cpu")
    kernel = KernelBuilder(op, "pointwise")
    epilogue = EpilogueBuilder(kernel, part.shape, index_map)
    epilogue.apply(Layer(op.layer.name, quantize, (source,), (piece,)))
    return _launch(
        kernel, epilogue, piece, kernel.write("output", output, index_map, part), part, index_map
    )


def _launch(
    kernel: KernelBuilder,
    epilogue: EpilogueBuilder,
    value: Tensor,
    output: TensorAccess,
    layout: StridedLayout,
    index_map: IndexMap,
) -> Launch:
    result = epilogue.finish(value, output)
    kernel.define(result=result)
    return launch_pointwise(kernel, result, layout, index_map)
