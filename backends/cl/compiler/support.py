"""Decides which layers `cl` supports."""

from typing import Any

import numpy as np

from backend_core import Layer, layers

from .. import workloads  # noqa: F401  (fills the table of implementations)
from ..codegen.expressions import is_pointwise
from ..codegen.target import CLTarget
from ..codegen.views import is_view
from ..selection.implementations import refusal


def refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    """The reason that `cl` cannot run a layer, or None if it can."""
    limit = target.device.max_allocation
    for tensor in layer.inputs + layer.outputs:
        if tensor.dtype == np.float64:
            return "float64 is not supported, as many devices lack it"
        if limit and tensor.info.nbytes > limit:
            return f"{tensor.info} is larger than the {limit:,} bytes that a kernel can address"
    if is_view(layer) or is_pointwise(layer) or type(layer.descriptor) is layers.Concat:
        return None
    return refusal(layer, target)
