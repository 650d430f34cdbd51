"""`RandomNetwork`: a network from the fuzzer with its tensors' values, and how to shrink it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...graph.builder.network import Network
from ...graph.constant import Array
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class RandomNetwork:
    """A network that the fuzzer generated, with the input values on which it is a fair test.

    On other inputs, correct backends may well differ. Where rounding errors would grow too large,
    an inner tensor is also an output, and `check_network` has the reference go on from the
    backend's own value of it.
    """

    network: Network
    values: Mapping[Tensor, Array]
    """The value of every tensor that is not constant, as `ref` computes it."""

    @classmethod
    def of(
        cls, layers: Sequence[AnyLayer], outputs: Iterable[Tensor], values: Mapping[Tensor, Array]
    ) -> RandomNetwork:
        """Make a network of `layers`, whose inputs are the tensors they read but do not compute.

        Its outputs are those of `outputs` that the layers touch, and every result left unread.
        """
        made = dict.fromkeys(tensor for layer in layers for tensor in layer.outputs)
        read = dict.fromkeys(tensor for layer in layers for tensor in layer.inputs)
        inputs = {x.name: x for x in read if x not in made and not x.constant}
        results = [y for y in outputs if y in made or y in read]
        results += [y for y in made if y not in read]
        return cls(Network.of(inputs, layers, {y.name: y for y in results}), values)

    @property
    def inputs(self) -> dict[str, Array]:
        return {name: self.values[tensor].copy() for name, tensor in self.network.inputs.items()}

    def shrunk(self, fails: Callable[[RandomNetwork], bool]) -> RandomNetwork:
        """Return a subnetwork that still `fails`, and stops failing if any layer is removed."""
        smallest, count = self, max(len(self.network.layers) // 2, 1)
        while True:
            layers = smallest.network.layers
            rests = (layers[:at] + layers[at + count :] for at in range(0, len(layers), count))
            parts = (smallest.part(rest) for rest in rests if rest)
            if smaller := next(filter(fails, parts), None):
                smallest = smaller
            elif count == 1:
                return smallest
            else:
                count //= 2

    def part(self, layers: Sequence[AnyLayer]) -> RandomNetwork:
        """Return the subnetwork of `layers`, whose inputs keep their values in this network."""
        return self.of(layers, self.network.outputs.values(), self.values)

    def __repr__(self) -> str:
        lines = [f"input {name}: {tensor.info}" for name, tensor in self.network.inputs.items()]
        for layer in self.network:
            operands = ", ".join(
                f"constant {x.info}" if x.constant else x.name for x in layer.inputs
            )
            results = ", ".join(f"{y.name}: {y.info}" for y in layer.outputs)
            lines += [f"{results} = {layer.type}({operands})", f"    {layer.descriptor}"]
        return "\n".join([*lines, f"outputs: {', '.join(self.network.outputs)}"])
