"""Moves DequantizeLinear nodes after the reshapes, slices and the like that read them.

Otherwise ONNX Runtime does so itself. From opset 21 on, the int8 nodes that it makes for that have
inconsistent types on x86, and the model does not load.
"""

from __future__ import annotations

from collections import defaultdict

import onnx
from onnx import helper

from ....graph.names import UniqueNames

_MOVING = frozenset({"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})


def sink_dequantization(
    graph: onnx.GraphProto, node_names: UniqueNames, value_names: UniqueNames
) -> None:
    """Move int8 DequantizeLinear nodes below the reshapes, slices and the like that read them.

    Those nodes, which include Transpose and MaxPool, then work on the integers. One that only
    QuantizeLinear reads is left alone, as that is the standard pattern for a quantized operator.
    The graph is changed in place. Its results and its set of operators stay the same.
    """
    int8 = {x.name for x in graph.initializer if x.data_type == x.INT8 and not x.dims}
    readers = defaultdict[str, set[str]](set, {x.name: {"output"} for x in graph.output})
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    dequantized: dict[str, onnx.NodeProto] = {}
    nodes, bypassed = list[onnx.NodeProto](), set[str]()
    for node in graph.node:
        nodes.append(node)
        above = dequantized.get(node.input[0]) if node.op_type in _MOVING else None
        if above and readers[result := node.output[0]] != {"QuantizeLinear"}:
            bypassed.add(node.input[0])
            node.input[0], node.output[0] = above.input[0], value_names.claim(f"{result}:stored")
            name = node_names.claim(f"{node.name}/{above.op_type}")
            operands = [node.output[0], *above.input[1:]]
            nodes.append(helper.make_node(above.op_type, operands, [result], name))
        if (last := nodes[-1]).op_type == "DequantizeLinear" and last.input[2] in int8:
            dequantized[last.output[0]] = last
    if bypassed:
        read = {name for node in nodes for name in node.input} | {x.name for x in graph.output}
        unread = bypassed - read
        described = [x for x in graph.value_info if x.name not in unread]
        del graph.node[:], graph.value_info[:]
        graph.node.extend(node for node in nodes if node.output[0] not in unread)
        graph.value_info.extend(described)
