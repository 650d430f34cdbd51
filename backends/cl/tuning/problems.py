"""Builds the key of an op in the tuning file, from its layers, shapes, types and target options.

Names from the model are left out, so that equal ops in any model share a result.
"""

from dataclasses import fields
from typing import Any

from backend_core import Layer, Tensor

from ..codegen.fused_op import FusedOp
from ..codegen.target import CLTarget


def describe(op: FusedOp) -> str:
    """The one-line key under which an op's tuning result is saved.

    For example: `MatMul() of float32[8,64], const float32[64,16] > float32[8,16]; cpu`.
    """
    stages = " then ".join(map(_stage, op.chain))
    return f"{stages}; {_settings(op.target)}"


def _stage(op: FusedOp) -> str:
    members = [*([op.anchor] if op.anchor else []), *op.epilogue]
    made = {tensor for layer in members for tensor in layer.outputs}
    steps = []
    for layer in members:
        operands = ", ".join(_tensor(op, x) for x in layer.inputs if x not in made)
        steps.append(_layer(layer, layer is op.anchor) + (f" of {operands}" if operands else ""))
    return f"{' + '.join(steps)} > {', '.join(_tensor(op, x) for x in op.outputs)}"


def _layer(layer: Layer[Any], is_anchor: bool) -> str:
    """A layer's part of a tuning key.

    That is the type and non-default attributes for the op's main layer (`is_anchor`), and only the
    function's name for a fused one. Float attributes, such as an epsilon, are left out: they are
    only arguments to a kernel.
    """
    if not is_anchor:
        return str(getattr(layer.descriptor, "function", layer.type))
    values = ((field, getattr(layer.descriptor, field.name)) for field in fields(layer.descriptor))
    shown = [
        f"{field.name}={value}".replace(" ", "")
        for field, value in values
        if value != field.default and not isinstance(value, float)
    ]
    return f"{layer.type}({' '.join(shown)})"


def _tensor(op: FusedOp, tensor: Tensor) -> str:
    layout = op.layout(tensor)
    kind = ("const " if tensor.constant else "") + ("q" if tensor.quantization else "")
    text = f"{kind}{layout.dtype.name}{list(layout.shape)}"
    text += "" if layout.is_row_major else f"/{list(layout.strides)}"
    return text.replace(", ", ",") + (f"+{layout.offset % 16}" if layout.offset % 16 else "")


def _settings(target: CLTarget) -> str:
    """The target's part of a tuning key: the CPU or GPU schedule, and the options in effect."""
    words: list[str] = [target.schedule]
    words += [name for name in ("fp16", "tf32", "fast_math") if getattr(target, name)]
    if target.tensor_cores:
        words.append(f"{target.tensor_cores} tensor cores")
    if target.max_work_group < target.device.max_work_group:
        words.append(f"max_work_group={target.max_work_group}")
    return ", ".join(words)
