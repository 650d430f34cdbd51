"""Rewrites a concatenation that extends an earlier one to reuse the earlier result."""

from backend_core import Tensor, layers

from .editor import GraphEditor, layer_like


def nest_concats(editor: GraphEditor) -> None:
    """After `concat(a, b)`, turn `concat(a, b, c)` into `concat(concat(a, b), c)`.

    `concat(c, a, b)` is treated alike. A kernel can write its result straight into only one
    concatenation, but nested ones all share one buffer, so nothing need be copied.
    """
    earlier: dict[tuple[int, tuple[Tensor, ...]], Tensor] = {}
    for layer in editor.graph:
        if type(layer.descriptor) is not layers.Concat:
            continue
        parts, output, axis = layer.inputs, layer.output, layer.descriptor.axis
        if any((x.dtype, x.quantization) != (output.dtype, output.quantization) for x in parts):
            continue
        for count in range(len(parts) - 1, 1, -1):
            if start := earlier.get((axis, parts[:count])):
                nested = (start, *parts[count:])
            elif end := earlier.get((axis, parts[-count:])):
                nested = (*parts[:-count], end)
            else:
                continue
            editor.replace(layer, {layer_like(layer, layer.descriptor, nested, output): [layer]})
            break
        earlier[axis, parts] = output
    editor.commit()
