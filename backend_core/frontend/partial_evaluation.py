"""Evaluates, while a plan is made, the tensors that shapes and branches depend on.

A tensor that depends only on constants is folded. One that depends on a small integer input becomes
symbolic sizes if that input varies between runs, and otherwise ties the plan to the input's value.
Any other tensor needs a run: the model is cut there, and the later stage gets it as an input.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..graph.builder.assembly import Folder
from ..graph.constant import Array, Constant
from ..graph.graph import rewired
from ..graph.instantiation import has_symbolic_size
from ..graph.layer import AnyLayer
from ..graph.layers.base import Movement
from ..graph.layers.elementwise import Binary, Cast, Comparison, Select, Unary
from ..graph.layers.movement import Concat
from ..graph.tensor import Tensor
from ..sizes.guards import current_cause
from .computed import of_sizes, sizes_in
from .shape_arithmetic import evaluate_on_sizes, is_small

_SHAPE_ARITHMETIC = (Movement, Concat, Binary, Unary, Cast, Comparison, Select)
"""The layer types that may be evaluated during planning on values that come from an input.

Reductions are left out, so that plans depend on shape arithmetic and not on a model's data.
"""

AsSizes = Callable[[str, Array], Sequence[int] | None]
"""A function that turns a small integer input's elements into symbolic sizes.

It takes the input's name and value, and returns None if no element has varied between runs.
"""


class PartialEvaluator:
    """Evaluates, on demand, the tensors whose values a lowering needs while a plan is made.

    It can evaluate what depends only on constants, and shape arithmetic on symbolic sizes and small
    inputs. Each layer is evaluated at most once.
    """

    def __init__(
        self,
        inputs: Mapping[str, Tensor],
        values: Mapping[str, Array],
        evaluate: Folder,
        as_sizes: AsSizes,
    ):
        self._given = {x: (name, values[name]) for name, x in inputs.items() if name in values}
        self._evaluate, self._as_sizes = evaluate, as_sizes
        self._producers: dict[Tensor, AnyLayer] = {}
        """The layer that produces each tensor that can be evaluated without a run."""
        self._varying = {x for x in self._given if _is_shape_like(x)}
        """The small non-float inputs, and the tensors that depend on them or on symbolic sizes."""
        self._known: dict[Tensor, Tensor] = {}
        self.static_inputs: dict[str, str] = {}
        """The inputs whose values the plan depends on, each with the first node that needed it."""

    def add(self, layer: AnyLayer) -> None:
        sources = [x for x in layer.inputs if not x.constant]
        self._varying.update(filter(sizes_in, sources))
        if not all(x in self._producers or x in self._varying for x in sources):
            return
        if has_symbolic_size(layer):
            return
        if not self._varying.isdisjoint(sources):
            small = all(map(is_small, layer.outputs))
            if not (small and isinstance(layer.descriptor, _SHAPE_ARITHMETIC)):
                return
            self._varying.update(layer.outputs)
        self._producers.update(dict.fromkeys(layer.outputs, layer))

    def value(self, tensor: Tensor, from_inputs: bool) -> Tensor | None:
        """Evaluate `tensor` to a constant, or to a tensor of symbolic sizes.

        Returns None if only a run can compute it, or if it depends on an input or a symbolic size
        and `from_inputs` is false.
        """
        if tensor.constant:
            return tensor
        if tensor in self._given or tensor in self._varying or sizes_in(tensor):
            if not from_inputs:
                return None
        elif tensor not in self._producers:
            return None
        pending = [tensor]
        while pending:
            if (top := pending[-1]) in self._known:
                pending.pop()
            elif sizes_in(top):
                self._known[top] = top
            elif top in self._given:
                self._known[top] = self._input(top, *self._given[top])
            elif missing := self._missing(layer := self._producers[top]):
                pending += missing
            elif results := self._results(rewired(layer, self._known)):
                self._known.update(zip(layer.outputs, results, strict=True))
            else:
                return None
        return self._known[tensor]

    def _input(self, x: Tensor, name: str, value: Array) -> Tensor:
        value, info = np.asarray(value), x.info.with_shape(map(int, x.shape))
        countable = is_small(x) and x.dtype.kind in "iu" and not x.quantization
        if countable and (sizes := self._as_sizes(name, value)):
            return of_sizes(x.name, info, sizes)
        self.static_inputs[name] = current_cause()
        return Tensor(x.name, info, Constant.of(value))

    def _results(self, layer: AnyLayer) -> Sequence[Tensor] | None:
        if not all(x.constant for x in layer.inputs):
            return evaluate_on_sizes(layer, may_guard=True)
        pairs = zip(layer.outputs, self._evaluate(layer) or (), strict=False)
        return [Tensor(y.name, y.info, constant) for y, constant in pairs]

    def _missing(self, layer: AnyLayer) -> list[Tensor]:
        return [x for x in layer.inputs if not x.constant and x not in self._known]


def _is_shape_like(x: Tensor) -> bool:
    return x.rank <= 1 and is_small(x) and not x.info.is_float
