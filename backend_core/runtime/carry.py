"""Implements `load(carry=...)`, which feeds outputs back as the next run's inputs.

A tensor that grows from run to run is stored with its growing axis first. Its next value then
starts with the bytes of its last one, so a key-value cache can grow in place, and truncating it
moves nothing.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError, OptionError, suggest
from ..frontend.imported import ImportedGraph, Node, Operation
from ..graph.constant import Array
from ..graph.tensor import DType, Shape, Tensor, TensorSpec
from .plan.plan import next_name

_CACHE_RANK, _CACHE_AXIS = 4, 2
"""The rank of a key-value cache, [batch, heads, steps, depth], and the index of `steps`."""


@dataclass(frozen=True)
class CarriedTensor:
    """Describes an input that is fed from an output of the run before, such as a KV cache.

    It holds no values. Its methods make the first value and check each next one.
    """

    input: str
    output: str
    dtype: DType
    start: tuple[int | tuple[str, int], ...]
    """The shape before the first run. A (name, axis) entry copies that size from another input."""
    growing_axis: int | None

    @property
    def stored_name(self) -> str:
        """The tensor's name among the inputs of the graph that `with_carry` returns."""
        return f"{self.input}\0stored" if self.growing_axis else self.input

    @property
    def order(self) -> tuple[int, ...]:
        """The permutation from the model's axes to the stored ones, growing axis first."""
        return tuple(sorted(range(len(self.start)), key=lambda axis: axis != self.growing_axis))

    def zeros(self, inputs: Mapping[str, Array]) -> Array:
        """Return the array of zeros that this input holds in the first run.

        Sizes such as the batch are copied from that run's `inputs`, or are 1 if not given there.
        An axis that grows from run to run is moved to the front, and has length 0.
        """
        sizes = [
            x if isinstance(x, int) else inputs[x[0]].shape[x[1]] if x[0] in inputs else 1
            for x in self.start
        ]
        return np.zeros([sizes[axis] for axis in self.order], self.dtype)

    def logical(self, stored: Array) -> Array:
        return np.array(np.asarray(stored).transpose(np.argsort(self.order)), order="C")

    def next_value(self, last: Array, output: Array) -> Array:
        """Return this input's value for the next run, which is normally the run's `output`.

        If only `output` is empty, the previous value `last` is kept: some decoders mark an
        unchanged cache so. Raises InputError if neither is empty and a fixed axis changes size.
        """
        if 0 in last.shape:
            return output
        if 0 in output.shape:
            return last
        fixed = 0 if self.growing_axis is None else 1
        if output.shape[fixed:] != last.shape[fixed:]:
            before, after = (list(self.logical(x).shape) for x in (last, output))
            raise InputError(
                f"carried input {self.input!r} was {before}, but {self.output!r} came out as "
                f"{after}. Only a dimension that the file names differently in the two may change"
            )
        return output


def with_carry(
    graph: ImportedGraph, patterns: object
) -> tuple[ImportedGraph, dict[str, CarriedTensor]]:
    """Rewrite the graph so that the outputs in `patterns` become its inputs' next values.

    `patterns` is `load`'s `carry`: {output name: input name}, with `*` wildcards. Returns the new
    graph, and a CarriedTensor for each pair, keyed by its input's name in that graph.
    """
    pairs: dict[str, str] = {}
    for output, name in _pairs(graph, patterns):
        if pairs.setdefault(name, output) != output:
            raise OptionError(f"carry gives input {name!r} both {pairs[name]!r} and {output!r}")
    inputs = {name: spec for name, spec in graph.inputs.items() if name not in pairs}
    outputs = {name: spec for name, spec in graph.outputs.items() if name not in pairs.values()}
    tensors = [_carried(graph, name, output, inputs) for name, output in pairs.items()]
    first, last, results = [], [], dict(graph.results)
    for x in tensors:
        spec, value = graph.inputs[x.input], graph.results.get(x.output, x.output)
        assert spec.shape is not None
        inputs[x.stored_name] = replace(spec, shape=tuple(spec.shape[axis] for axis in x.order))
        outputs[next_name(x.stored_name)] = replace(spec, shape=None)
        if x.growing_axis:
            first.append(_transpose(x.input, x.stored_name, x.input, np.argsort(x.order).tolist()))
            last.append(_transpose(x.output, value, value := f"{x.output}\0stored", list(x.order)))
        results[next_name(x.stored_name)] = value
    operations = [*first, *graph.operations, *last]
    rewritten = replace(
        graph, inputs=inputs, outputs=outputs, operations=operations, results=results
    )
    return rewritten, {x.stored_name: x for x in tensors}


def require_agreement(x: CarriedTensor, given: TensorSpec, made: TensorSpec) -> None:
    """Raise OptionError unless an output like `made` can be fed back as an input like `given`."""
    fits = True
    if made.shape is not None and given.shape is not None:
        sizes = zip(given.shape, made.shape, strict=False)
        fits = len(given.shape) == len(made.shape) and all(
            a == b or isinstance(a, str) or isinstance(b, str) for a, b in sizes
        )
    if not fits or (given.dtype, given.quantization) != (made.dtype, made.quantization):
        raise OptionError(
            f"cannot carry output {x.output!r}, which is {made}, "
            f"to input {x.input!r}, which is {given}"
        )


def _pairs(graph: ImportedGraph, patterns: object) -> Iterator[tuple[str, str]]:
    """Yield the (output, input) names that `carry`'s patterns match, or raise OptionError.

    Each `*` in an input pattern takes the text that the output pattern's `*` matched.
    """
    if not isinstance(patterns, Mapping) or not all(
        isinstance(text, str) for pair in patterns.items() for text in pair
    ):
        raise OptionError(f"carry maps names of outputs to names of inputs, not {patterns!r}")
    for source, target in patterns.items():
        if source.count("*") != target.count("*"):
            raise OptionError(f"in carry, {source!r} and {target!r} must have as many * each")
        expression = re.compile("(.*)".join(map(re.escape, source.split("*"))), re.DOTALL)
        if not (matches := list(filter(None, map(expression.fullmatch, graph.outputs)))):
            raise OptionError(
                f"carry: no output matches {source!r}. {suggest(source, graph.outputs)}"
            )
        for match in matches:
            pieces = zip(target.split("*"), [*match.groups(), ""], strict=True)
            if (name := "".join(a + b for a, b in pieces)) not in graph.inputs:
                raise OptionError(
                    f"carry: output {match.string!r} has no input {name!r} to go to. "
                    f"{suggest(name, graph.inputs)}"
                )
            yield match.string, name


def _carried(
    graph: ImportedGraph, name: str, output: str, others: Mapping[str, TensorSpec]
) -> CarriedTensor:
    """Return the CarriedTensor that feeds `output` back to input `name`, or raise OptionError.

    Before the first run, each symbolic dimension gets the first of these sizes that applies:
    - that of a dimension of the same name in `others`, the inputs that are not carried;
    - the output's size on that axis, if it is fixed;
    - 0, if the output names it differently, or it is axis 2 or 3 of a 4-D tensor (a KV cache);
    - the batch size, which is a symbolic first dimension in `others`, or else 1.
    """
    given, made = graph.inputs[name], graph.outputs[output]
    if given.shape is None or (given.quantization and given.quantization.axis is not None):
        raise OptionError(f"cannot carry input {name!r}, which is {given}; fix it with shapes=")
    places = {
        (size, axis == 0): (other, axis)
        for other, spec in reversed(list(others.items()))
        for axis, size in enumerate(spec.shape or ())
        if isinstance(size, str)
    }
    named = {size: place for (size, _), place in places.items() if size != "?"}
    batch = next((place for (_, leading), place in reversed(places.items()) if leading), 1)
    after = made.shape if made.shape and len(made.shape) == len(given.shape) else None
    start: list[int | tuple[str, int]] = []
    growing = []
    for axis, size in enumerate(given.shape):
        later = after[axis] if after else "?"
        in_cache = len(given.shape) == _CACHE_RANK and axis >= _CACHE_AXIS
        if isinstance(size, int) or size in named:
            start.append(size if isinstance(size, int) else named[size])
        elif isinstance(later, int):
            start.append(later)
        elif in_cache or (size != later and "?" not in (size, later)):
            start.append(0)
            growing += [axis] if size == "?" or size != later else []
        else:
            start.append(batch)
    carried = CarriedTensor(name, output, given.dtype, tuple(start), next(iter(growing), None))
    require_agreement(carried, given, made)
    return carried


def _transpose(name: str, source: str, result: str, permutation: list[int]) -> Operation:
    lower = functools.partial(_lower_transpose, tuple(permutation))
    return Operation(f"{name} (carried)", "Transpose", (source,), (result,), lower)


def _lower_transpose(permutation: Shape, node: Node) -> Tensor:
    return node.network.transpose(node.input(0), permutation)
