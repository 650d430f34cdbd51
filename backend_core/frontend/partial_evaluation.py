"""The values of tensors that can be known while a plan is made.

A value that follows from constants costs nothing. One that follows from an input ties the plan to
that input's value, which is right for a shape or a switch, and wrong for data: a plan for each
sentence, to learn only its length. So what follows from data is left to a run, and the stage after
it is keyed by the result alone.
"""

from collections.abc import Mapping

from ..graph.builder.assembly import Folder
from ..graph.constant import Array, Constant
from ..graph.graph import rewired
from ..graph.layer import AnyLayer
from ..graph.layers.base import Movement
from ..graph.layers.elementwise import Binary, Cast, Comparison, Select, Unary
from ..graph.layers.movement import Concat
from ..graph.tensor import Tensor

_SHAPE_ELEMENTS = 64
"""The most that a tensor of shape arithmetic holds."""
_SHAPE_ARITHMETIC = (Movement, Concat, Binary, Unary, Cast, Comparison, Select)
"""Layers that do not summarise many values in a few."""


class PartialEvaluator:
    """Each layer is looked at once when it is added, and evaluated once at most."""

    def __init__(
        self,
        inputs: Mapping[str, Tensor],
        values: Mapping[str, Array],
        evaluate: Folder,
        repeated: bool,
    ):
        self._given = {x: (name, values[name]) for name, x in inputs.items() if name in values}
        self._evaluate = evaluate
        self._producers: dict[Tensor, AnyLayer] = {}
        """For tensors that can be known."""
        self._varying = {x for x in self._given if _is_shape_like(x) and not repeated}
        """Of those, the ones that depend on an input, and the inputs that they may depend on."""
        self._known: dict[Tensor, Tensor] = {}
        self._static_inputs: dict[str, None] = {}

    @property
    def static_inputs(self) -> tuple[str, ...]:
        """The inputs whose values have been used."""
        return tuple(self._static_inputs)

    def add(self, layer: AnyLayer) -> None:
        sources = [x for x in layer.inputs if not x.constant]
        if not all(x in self._producers or x in self._varying for x in sources):
            return
        if not self._varying.isdisjoint(sources):
            small = all(y.info.size <= _SHAPE_ELEMENTS for y in layer.outputs)
            if not (small and isinstance(layer.descriptor, _SHAPE_ARITHMETIC)):
                return
            self._varying.update(layer.outputs)
        self._producers.update(dict.fromkeys(layer.outputs, layer))

    def value(self, tensor: Tensor, from_inputs: bool) -> Array | None:
        """None if a run must compute it, or if it depends on an input and may not."""
        if tensor.constant:
            return tensor.value
        if tensor in self._given or tensor in self._varying:
            if not from_inputs:
                return None
        elif tensor not in self._producers:
            return None
        pending = [tensor]
        while pending:
            if (top := pending[-1]) in self._known:
                pending.pop()
            elif top in self._given:
                name, value = self._given[top]
                self._static_inputs[name] = None
                self._known[top] = Tensor(top.name, top.info, Constant.of(value))
            elif missing := self._missing(layer := self._producers[top]):
                pending += missing
            elif constants := self._evaluate(rewired(layer, self._known)):
                for output, constant in zip(layer.outputs, constants, strict=True):
                    self._known[output] = Tensor(output.name, output.info, constant)
            else:
                return None
        return self._known[tensor].value

    def _missing(self, layer: AnyLayer) -> list[Tensor]:
        return [x for x in layer.inputs if not x.constant and x not in self._known]


def _is_shape_like(x: Tensor) -> bool:
    return x.rank <= 1 and x.info.size <= _SHAPE_ELEMENTS and not x.info.is_float
