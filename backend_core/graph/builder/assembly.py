"""The base class of `Network`, which declares tensors and adds and checks layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...errors import ModelError
from ..constant import Constant
from ..dtypes import numpy_dtype
from ..layer import AnyLayer, Layer
from ..layers.base import Arithmetic, Descriptor, Rounding, require, require_real
from ..names import UniqueNames
from ..tensor import Quantization, Tensor, TensorInfo

Folder = Callable[[AnyLayer], Sequence[Constant] | None]
"""A function that constant-folds a layer whose inputs are all constant.

It returns the layer's outputs as constants, or None if the layer should stay in the network.
"""


class LayerOptions(TypedDict, total=False):
    """Keywords that every method which adds a layer takes."""

    name: str
    quantization: Quantization | None
    """The output's quantization, if the inputs are quantized. By default, the first input's."""
    stored_as: DTypeLike
    """The integer type of a quantized output. By default, the first input's."""
    rounding: Rounding


@dataclass
class Variable:
    """A tensor that keeps its value from one run to the next."""

    tensor: Tensor
    """The tensor that holds the variable's value at the start of a run."""
    initial: Constant
    update: Tensor
    """The tensor whose value the variable takes at the end of a run."""


class Assembly:
    """The base of `Network`: holds inputs, constants, layers and outputs, and checks each layer."""

    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.variables: dict[str, Variable] = {}
        self.layers: list[AnyLayer] = []
        """The layers, in an order that they can run in."""
        self._names = UniqueNames()
        self._scope: tuple[str, tuple[str, ...]] | None = None
        self._fold: Folder | None = None

    @classmethod
    def of(
        cls, inputs: Mapping[str, Tensor], layers: Iterable[AnyLayer], outputs: Mapping[str, Tensor]
    ) -> Self:
        """Return a network made of existing tensors and layers, which are not checked again."""
        network = cls()
        network.inputs, network.layers, network.outputs = dict(inputs), list(layers), dict(outputs)
        network._names = UniqueNames(layer.name for layer in network.layers)
        return network

    @classmethod
    def folding(cls, fold: Folder | None) -> Self:
        """Return an empty network that folds constants with `fold` as its layers are added.

        A layer whose inputs are all constant is replaced by the constants that `fold` returns. It
        is kept if `fold` is None or returns None.
        """
        network = cls()
        network._fold = fold
        return network

    def input(
        self,
        name: str,
        shape: Iterable[int],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Declare an input of the network, and return its tensor."""
        with _named(f"input {name!r}"):
            require(name not in self.inputs and name not in self.variables, "the name is taken")
            self.inputs[name] = Tensor(name, TensorInfo(shape, dtype, quantization))
        return self.inputs[name]

    def constant(
        self,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        *,
        name: str = "constant",
    ) -> Tensor:
        """Make a constant from a copy of `value`. Python floats become float32."""
        try:
            array = np.asarray(value, None if dtype is None else numpy_dtype(dtype))
        except (OverflowError, TypeError, ValueError) as error:
            raise ModelError(f"constant {name!r}: {error}") from None
        if (
            dtype is None
            and array.dtype == float
            and not isinstance(value, np.ndarray | np.generic)
        ):
            array = array.astype(np.float32)
        with _named(f"constant {name!r}"):
            info = TensorInfo(array.shape, array.dtype, quantization)
        return Tensor(name, info, Constant.of(array))

    def variable(
        self, name: str, initial: ArrayLike, quantization: Quantization | None = None
    ) -> Tensor:
        """Declare a state variable, and return the tensor that holds it at the start of a run.

        It is `initial` in the first run, and afterwards the previous run's `assign` value.
        """
        start = self.constant(initial, quantization=quantization, name=name)
        assert start.constant
        if name in self.inputs or name in self.variables:
            raise ModelError(f"variable {name!r}: the name is taken")
        tensor = Tensor(name, start.info)
        self.variables[name] = Variable(tensor, start.constant, tensor)
        return tensor

    def assign(self, variable: Tensor, value: Tensor) -> None:
        """Make `value`, as a run computes it, the content of `variable` in the next run."""
        with _named(f"variable {variable.name!r}"):
            entry = self.variables.get(variable.name)
            if entry is None or entry.tensor is not variable:
                raise ModelError("it is not a variable of this network")
            require(value.info == variable.info, f"expected {variable.info}, not {value.info}")
        entry.update = value

    def output(self, name: str, tensor: Tensor) -> None:
        """Have each run return `tensor` under `name`."""
        with _named(f"output {name!r}"):
            require(name not in self.outputs, "the name is taken")
            require(isinstance(tensor, Tensor), f"expected a Tensor, not {type(tensor).__name__}")
        self.outputs[name] = tensor

    def layer(
        self, descriptor: Descriptor, *inputs: Tensor, **options: Unpack[LayerOptions]
    ) -> tuple[Tensor, ...]:
        """Add a layer of any type, a plugin's own too, and return its outputs."""
        kind = type(descriptor).__name__
        stem, origins = self._scope or (kind.lower(), ())
        name = self._names.claim(options.get("name") or stem)
        try:
            descriptor, infos = _check(descriptor, inputs, options)
        except ModelError as error:
            self._names.release(name)
            raise ModelError(f"layer {name!r} ({kind}): {error}") from None
        names = [name] if len(infos) == 1 else [f"{name}:{i}" for i in range(len(infos))]
        layer = Layer(
            name, descriptor, inputs, tuple(map(Tensor, names, infos)), origins or (name,)
        )
        if self._fold and all(x.constant for x in inputs) and (folded := self._fold(layer)):
            self._names.release(name)
            return tuple(map(Tensor, names, infos, folded))
        self.layers.append(layer)
        return layer.outputs

    def apply(
        self, descriptor: Descriptor, *inputs: Tensor, **options: Unpack[LayerOptions]
    ) -> Tensor:
        """Add a layer that has exactly one output, and return that output."""
        (output,) = self.layer(descriptor, *inputs, **options)
        return output

    @contextmanager
    def scope(self, name: str, origins: Sequence[str] = ()) -> Iterator[None]:
        """Return a context in which new layers are named after `name` by default.

        The layers record `origins`, or else `name`, as the model file's nodes that they came from.
        """
        outer, self._scope = self._scope, (name, tuple(origins) or (name,))
        try:
            yield
        finally:
            self._scope = outer

    def __iter__(self) -> Iterator[AnyLayer]:
        return iter(self.layers)

    def _adding(
        self, kind: type[Descriptor], options: LayerOptions
    ) -> AbstractContextManager[None]:
        """Return a context that prefixes errors with the name of the layer being added."""
        stem = self._scope[0] if self._scope else kind.__name__.lower()
        return _named(f"layer {options.get('name') or stem!r} ({kind.__name__})")


@contextmanager
def _named(what: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{what}: {error}") from None


def _check(
    descriptor: Descriptor, inputs: Sequence[Tensor], options: LayerOptions
) -> tuple[Descriptor, Sequence[TensorInfo]]:
    if unknown := options.keys() - LayerOptions.__annotations__.keys():
        raise ModelError(f"unknown keyword {min(unknown)!r}")
    least, most = descriptor.operands
    if len(inputs) < least or (most is not None and len(inputs) > most):
        expected = least if least == most else f"{least} to {most or 'any number of'}"
        raise ModelError(f"expected {expected} inputs, not {len(inputs)}")
    for tensor in inputs:
        if not isinstance(tensor, Tensor):
            raise ModelError(f"expected a Tensor, not {type(tensor).__name__}; see `constant`")
    if "rounding" in options and isinstance(descriptor, Arithmetic):
        descriptor = descriptor.changed(rounding=options["rounding"])
    descriptor.check_choices()
    infos = [tensor.info for tensor in inputs]
    descriptor = descriptor.resolve(infos)
    outputs = list(descriptor.infer(infos))
    first = outputs[0]
    quantization = options.get("quantization") or first.quantization
    dtype = numpy_dtype(options.get("stored_as", first.dtype))
    if quantization is not first.quantization or dtype != first.dtype:
        outputs[0] = TensorInfo(first.shape, dtype, quantization)
        if outputs[0] != first:
            free = isinstance(descriptor, Arithmetic) and first.quantization
            require(free, f"its output is {first}, and cannot be requantized")
            require_real(outputs[0])
    return descriptor, outputs
