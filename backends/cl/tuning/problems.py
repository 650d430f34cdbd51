"""Names a job by all that its speed depends on, and by nothing of the model that it came from."""

from dataclasses import fields
from typing import Any

from backend_core import Layer, Tensor

from ..codegen.group import Job
from ..runtime.device import Target


def describe(job: Job) -> str:
    """One line, such as `MatMul() of float32[8,64], const float32[64,16] > float32[8,16]; cpu`."""
    stages = " then ".join(map(_stage, job.chain))
    return f"{stages}; {_settings(job.target)}"


def _stage(job: Job) -> str:
    members = [*([job.anchor] if job.anchor else []), *job.tail]
    made = {tensor for layer in members for tensor in layer.outputs}
    steps = []
    for layer in members:
        operands = ", ".join(_tensor(job, x) for x in layer.inputs if x not in made)
        steps.append(_layer(layer, layer is job.anchor) + (f" of {operands}" if operands else ""))
    return f"{' + '.join(steps)} > {', '.join(_tensor(job, x) for x in job.outputs)}"


def _layer(layer: Layer[Any], is_anchor: bool) -> str:
    """Real attributes, such as an epsilon, are only arguments to a kernel."""
    if not is_anchor:
        return str(getattr(layer.descriptor, "function", layer.type))
    values = ((field, getattr(layer.descriptor, field.name)) for field in fields(layer.descriptor))
    shown = [
        f"{field.name}={value}".replace(" ", "")
        for field, value in values
        if value != field.default and not isinstance(value, float)
    ]
    return f"{layer.type}({' '.join(shown)})"


def _tensor(job: Job, tensor: Tensor) -> str:
    form = job.form(tensor)
    kind = ("const " if tensor.constant else "") + ("q" if tensor.quantization else "")
    text = f"{kind}{form.dtype.name}{list(form.shape)}"
    text += "" if form.is_row_major else f"/{list(form.strides)}"
    return text.replace(", ", ",") + (f"+{form.offset % 16}" if form.offset % 16 else "")


def _settings(target: Target) -> str:
    """The schedule, and each option of the target that is in effect."""
    words: list[str] = [target.schedule]
    words += [name for name in ("fp16", "tf32", "fast_math") if getattr(target, name)]
    if target.tensor_cores:
        words.append(f"{target.tensor_cores} tensor cores")
    if target.max_work_group < target.device.handle.max_work_group_size:
        words.append(f"max_work_group={target.max_work_group}")
    return ", ".join(words)
