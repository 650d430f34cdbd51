"""Runs a strided transposed convolution as a sub-pixel convolution.

Done directly, all but one in `stride` of its products along each axis are with an inserted zero.
An ordinary convolution computes each phase of the stride as further output channels instead, and
views then interleave the phases.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Tensor, layers
from backend_core.sizes import is_symbolic, same

from .editor import GraphEditor, layer_like


def split_phases(editor: GraphEditor) -> None:
    """Replace strided transposed convolutions by an ordinary convolution and a pixel shuffle.

    It takes ungrouped, undilated ones with constant float weights, whose kernel sizes are multiples
    of their strides.
    """
    for layer in editor.graph:
        if type(layer.descriptor) is layers.TransposeConvolution and _has_phases(layer):
            _split(editor, layer)
    editor.commit()


def _has_phases(layer: Layer[Any]) -> bool:
    (data, *parameters), window = layer.inputs, layer.descriptor
    margins = [
        (after, extra)
        for (_, after), extra in zip(window.padding, window.output_padding, strict=True)
    ]
    return (
        window.groups == 1 == max(window.dilations) < max(window.strides)
        and all(x.constant and x.info.is_float for x in parameters)
        and not any(k % s for k, s in zip(parameters[0].shape[2:], window.strides, strict=True))
        and all(not is_symbolic(after, extra) and after >= extra for after, extra in margins)
        and all(not is_symbolic(before) and before >= 0 for before, _ in window.padding)
        and not data.constant
        and all(x.info.size for x in (*layer.inputs, layer.output))
    )


def _split(editor: GraphEditor, layer: Layer[Any]) -> None:
    (data, weights, *bias), window = layer.inputs, layer.descriptor
    strides, count, first = window.strides, len(window.strides), window.layout == "channels_first"
    (inputs, outputs), phases = weights.shape[:2], math.prod(strides)
    taps = tuple(k // s for k, s in zip(weights.shape[2:], strides, strict=True))
    filters = Tensor(
        weights.name,
        weights.info.with_shape((phases * outputs, inputs, *taps)),
        Constant.derive(_phase_filters, weights.constant, strides),
    )
    offsets = [
        Tensor(
            x.name,
            x.info.with_shape((phases * outputs,)),
            Constant.derive(np.tile, x.constant, phases),
        )
        for x in bias
    ]
    descriptor = layers.Convolution(
        strides=(1,) * count,
        dilations=(1,) * count,
        padding=tuple((n - 1, n - 1) for n in taps),
        layout=window.layout,
    )
    steps: list[Layer[Any]] = [layer_like(layer, descriptor, [data, filters, *offsets])]
    batch, *rest = steps[0].output.shape
    sizes = rest[1:] if first else rest[:-1]
    full = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    starts = [before for before, _ in window.padding]
    if first:
        interleaved = [axis for n in range(1, count + 1) for axis in (n + count + 1, n)]
        split, order = (batch, *strides, outputs, *sizes), (0, count + 1, *interleaved)
        joined, corner = (batch, outputs, *full), (0, 0, *starts)
    else:
        interleaved = [axis for n in range(1, count + 1) for axis in (n, n + count)]
        split, order = (batch, *sizes, *strides, outputs), (0, *interleaved, 2 * count + 1)
        joined, corner = (batch, *full, outputs), (0, *starts, 0)
    for view in (layers.Reshape(split), layers.Transpose(order), layers.Reshape(joined)):
        steps.append(layer_like(layer, view, [steps[-1].output]))
    if not same(joined, layer.output.shape):
        crop = layers.Slice(corner, (1,) * data.rank, layer.output.shape)
        steps.append(layer_like(layer, crop, [steps[-1].output]))
    editor.expand(layer, steps)


def _phase_filters(weights: NDArray[Any], strides: tuple[int, ...]) -> NDArray[Any]:
    """Rearrange transposed-convolution weights into the filters of a sub-pixel convolution.

    A phase is an output position modulo the stride, and each gets its own filters: [input, output,
    *window] becomes [(*phase, output), input, *(window / stride)], with the windows reversed.
    """
    inputs, outputs, *window = weights.shape
    taps = [k // s for k, s in zip(window, strides, strict=True)]
    split = weights.reshape(inputs, outputs, *np.column_stack([taps, strides]).ravel())
    tap_axes, phase_axes = tuple(range(2, split.ndim, 2)), range(3, split.ndim, 2)
    ordered = np.flip(split, tap_axes).transpose(*phase_axes, 1, 0, *tap_axes)
    return ordered.reshape(-1, inputs, *taps)
