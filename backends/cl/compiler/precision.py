"""Declares how precisely `cl` computes each layer, from which tests derive their tolerances."""

from typing import Any, Literal

import numpy as np

from backend_core import Layer, layers
from backend_core.plugin import Precision

from ..codegen.target import CLTarget
from ..workloads.cpu import winograd

_WINOGRAD_ERROR = 1e-4
_RELAXED_MATH_ERROR = 2.0**-10
"""The relative error declared under `fast_math`.

OpenCL allows the worst of its relaxed functions 8,192 units in the last place.
"""
_PRODUCTS = (layers.Convolution, layers.TransposeConvolution, layers.MatMul, layers.Attention)


def precision_of(layer: Layer[Any], target: CLTarget, has_denormals: bool) -> Precision:
    tensors = layer.inputs + layer.outputs
    if not any(tensor.info.is_float for tensor in tensors):
        return Precision()
    floats: Literal["float32", "tf32", "float16"] = "float32"
    if any(tensor.dtype == np.float32 for tensor in tensors):
        if target.fp16:
            floats = "float16"
        elif target.tf32 and target.tensor_cores and isinstance(layer.descriptor, _PRODUCTS):
            floats = "tf32"
    error = _RELAXED_MATH_ERROR if target.fast_math else 0.0
    if isinstance(layer.descriptor, layers.Convolution) and not winograd.refuse(layer, target):
        error = max(error, _WINOGRAD_ERROR)
    flushes = target.fast_math or not has_denormals
    return Precision(floats=floats, error=error, flushes_denormals=flushes)
