"""Rewrites concatenations so that more of their parts can be written in place."""

from backend_core import Tensor, layers

from .editor import GraphEditor, layer_like


def rejoin_splits(editor: GraphEditor) -> None:
    """After `a, b = split(x)`, turn `concat(a, b, c)` into `concat(x, c)`.

    The kernel that makes x can then write it straight into the concatenation.
    """
    graph = editor.graph
    for layer in graph:
        if type(layer.descriptor) is not layers.Concat:
            continue
        parts = list(layer.inputs)
        for split in dict.fromkeys(map(graph.producer, layer.inputs)):
            if not split or type(split.descriptor) is not layers.Split:
                continue
            start = parts.index(split.outputs[0]) if split.outputs[0] in parts else len(parts)
            run = slice(start, start + len(split.outputs))
            along = split.descriptor.axis == layer.descriptor.axis
            if along and not layer.output.quantization and tuple(parts[run]) == split.outputs:
                parts[run] = split.inputs
        if tuple(parts) != layer.inputs:
            editor.replace(
                layer, {layer_like(layer, layer.descriptor, parts, layer.output): [layer]}
            )
    editor.commit()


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
