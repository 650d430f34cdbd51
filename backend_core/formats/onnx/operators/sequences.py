"""Reads ONNX's Sequence and Optional operators, which are resolved while a plan is made."""

from collections.abc import Iterable

from ....frontend.containers import Container
from ....frontend.imported import Expansion, Node, Operation
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import checked_axis, require
from ....graph.tensor import Tensor
from ..body import Body
from ..table import plain_tensor, reads
from .common import integers, number, present, private_name
from .inlining import inlined


@reads("SequenceEmpty")
def sequence_empty(net: Network, node: Node, *, dtype: int = 0) -> Container:
    return _sequence(())


@reads("SequenceConstruct")
def sequence_construct(net: Network, node: Node) -> Container:
    return _sequence(present(node))


@reads("SequenceLength", containers=True)
def sequence_length(net: Network, node: Node) -> Tensor:
    return net.constant(len(_elements(node)), "int64")


@reads("SequenceAt", containers=True)
def sequence_at(net: Network, node: Node) -> Tensor:
    elements = _elements(node)
    return elements[_position(node, 1, len(elements), len(elements) - 1)]


@reads("SequenceInsert", containers=True)
def sequence_insert(net: Network, node: Node) -> Container:
    elements = _elements(node)
    elements.insert(_position(node, 2, len(elements), len(elements)), plain_tensor(node, 1))
    return _sequence(elements)


@reads("SequenceErase", containers=True)
def sequence_erase(net: Network, node: Node) -> Container:
    elements = _elements(node)
    del elements[_position(node, 1, len(elements), len(elements) - 1)]
    return _sequence(elements)


@reads("SplitToSequence")
def split_to_sequence(net: Network, node: Node, *, axis: int, keepdims: int) -> Container:
    x, split = node.input(0), node.optional(1)
    axis = checked_axis(axis, x.rank)
    if split and split.rank:
        sizes = list(integers(node, 1))
    else:
        (chunk,) = integers(node, 1) or (1,)
        require(chunk > 0, f"cannot split into parts of the size {chunk}")
        whole, rest = int(x.shape[axis] // chunk), x.shape[axis] % chunk
        node.limits.check("layers", whole, "its sequence")
        sizes = [chunk] * whole + ([rest] if rest else [])
    parts = net.split(x, sizes, axis) if sizes or x.shape[axis] else ()
    if split or keepdims:
        return _sequence(parts)
    return _sequence(reshaped(net, part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts)


@reads("ConcatFromSequence", containers=True)
def concat_from_sequence(net: Network, node: Node, *, axis: int, new_axis: int) -> Tensor:
    elements = _elements(node)
    require(elements, "its sequence is empty")
    return net.stack(elements, axis) if new_axis else net.concat(elements, axis)


@reads("SequenceMap", containers=True)
def sequence_map(net: Network, node: Node, *, body: Body) -> Expansion:
    """Read SequenceMap: inline its body once for each element of the input sequences.

    An input that is a tensor goes whole to each copy. Each output is the sequence of their results.
    """
    count, given = len(_elements(node)), len(node.inputs) - len(body.captures)
    fits = given == len(body.inputs) and len(body.outputs) == len(node.output_names)
    require(fits, "its body does not fit its inputs and outputs")
    node.limits.check("expanded_nodes", count * len(body.operations), "mapping its sequence")
    columns = [
        _elements(node, index) if index < given and isinstance(x, Container) else [x] * count
        for index, x in enumerate(present(node))
    ]
    require({len(column) for column in columns} == {count}, "its sequences differ in length")
    copies = [
        inlined(body, arguments, private_name(node, str(index)))
        for index, arguments in enumerate(zip(*columns, strict=True))
    ]
    operations = [operation for copy, _ in copies for operation in copy.operations]
    for index, name in enumerate(node.output_names):
        results = tuple(outputs[index] for _, outputs in copies)
        operations.append(Operation(node.name, node.type, results, (name,), _collect))
    return Expansion(operations, {k: x for copy, _ in copies for k, x in copy.constants.items()})


@reads("Optional", containers=True)
def optional(net: Network, node: Node, *, type: object = None) -> Container:
    return Container.of("optional", filter(None, node.inputs))


@reads("OptionalHasElement", containers=True)
def optional_has_element(net: Network, node: Node) -> Tensor:
    return net.constant(_content(node) is not None)


@reads("OptionalGetElement", containers=True)
def optional_get_element(net: Network, node: Node) -> Tensor:
    content = _content(node)
    require(content, "its optional value is empty")
    assert content
    return content


def _content(node: Node) -> Tensor | None:
    """Return what the node's first input holds, if that is a value of ONNX's Optional type.

    An empty or missing input gives None. A tensor or a sequence is returned as it is.
    """
    x = node.optional(0)
    if isinstance(x, Container) and x.kind == "optional":
        return x.elements[0] if x.elements else None
    return x


def _sequence(elements: Iterable[Tensor]) -> Container:
    sequence = Container.of("sequence", elements)
    dtypes = {x.dtype for x in sequence.elements}
    require(len(dtypes) < 2, f"a sequence cannot mix the types {sorted(map(str, dtypes))}")
    return sequence


def _collect(node: Node) -> Container:
    return _sequence(plain_tensor(node, index) for index in range(len(node.inputs)))


def _elements(node: Node, index: int = 0) -> list[Tensor]:
    x = node.input(index)
    require(isinstance(x, Container) and x.kind == "sequence", f"input {index} must be a sequence")
    assert isinstance(x, Container)
    return list(x.elements)


def _position(node: Node, index: int, length: int, last: int) -> int:
    """Return the sequence position in input `index`, or `last` if it is left out.

    `length` is the sequence's, and `last` the highest valid position. A negative position counts
    from the end, and is returned as it is. One out of range raises ModelError.
    """
    given = node.optional(index) and plain_tensor(node, index)
    position = int(number(node, index)) if given else last
    fits = -length <= position <= last and last >= 0
    require(fits, f"position {position} is out of range for a sequence of {length}")
    return position
