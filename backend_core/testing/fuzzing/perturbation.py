"""Estimates how far a correct backend's tensors may drift from `ref`'s in a random network.

Each tensor is exact, or has some perturbed copies: the values that it takes if every layer before
it errs about ten times as much as real kernels do. Where the copies would exceed the tolerances, or
reach a discontinuous layer, the layer's inputs become checkpoints. A checkpoint is an output of the
network, from which the comparison starts afresh.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ... import layers
from ...graph.constant import Array
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor
from ..agreement import IDENTICAL, Tolerance, check_agreement, layer_tolerance

Evaluate = Callable[[AnyLayer, Sequence[Array]], Sequence[Array]]

_COPIES = 2
_NOISE = {"float32": 1e-6, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# Each is well inside the rule that it stands for, as a few copies are only a sample.
_ONE_LAYER, _MODEL, _HALF_MODEL = (
    Tolerance(relative=1e-5),
    Tolerance(relative=2.5e-5),
    Tolerance(cosine=0.9999),
)
_JUMPING = {"floor", "ceil", "round", "sign", "floor_divide", "modulo", "remainder", "atan2"}


class Unfit(Exception):
    """Raised to reject a layer that the fuzzer tried to add, so that it tries another.

    The layer may be too large, lack a suitable operand, give extreme values, or be one on which
    correct backends could disagree.
    """


@dataclass(frozen=True)
class _Inexact:
    copies: Sequence[Array]
    """Versions of the tensor's value with simulated rounding errors added.

    It is empty for a quantized tensor, which is taken to be at most one step off.
    """
    half: bool
    """Whether the tensor, or an inexact one that it is computed from, is a 16-bit float."""


class Drift:
    """Simulates the rounding error of each tensor in a random network, as layers are added.

    Where it would outgrow the tolerance, tensors are added to `checkpoints`. Those become outputs,
    from which the reference continues with the backend's own values.
    """

    def __init__(self, evaluate: Evaluate, random: np.random.Generator):
        self._evaluate, self._random = evaluate, random
        self.inexact: dict[Tensor, _Inexact] = {}
        self.checkpoints: list[Tensor] = []

    def follow(self, layer: AnyLayer, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Propagate simulated errors through a new layer, given its input and output values.

        If they grow too large, the layer's inexact inputs become checkpoints, where the comparison
        restarts with no error. If that is not enough, raise Unfit.
        """
        exact = all(layer_tolerance(layer, index) == IDENTICAL for index in range(len(outputs)))
        if not exact and not is_discontinuous(layer):
            self._require_well_conditioned(layer, inputs, outputs)
        if not (self._may_inherit(layer) and self._carry(layer, inputs, outputs, exact)):
            self.checkpoints += [x for x in layer.inputs if self.inexact.pop(x, None)]
            if not self._carry(layer, inputs, outputs, exact):
                raise Unfit

    def _require_well_conditioned(
        self, layer: AnyLayer, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        """Raise Unfit if tiny changes to a float32 layer's inputs move its outputs too far.

        A sum that all but cancels depends on its order, even on exact inputs.
        """
        if layer.output.dtype != np.float32:
            return
        for _ in range(_COPIES):
            nudged = [
                x if tensor.constant or x.dtype != np.float32 else self._nudged(x, np.abs(x))
                for tensor, x in zip(layer.inputs, inputs, strict=True)
            ]
            pairs = zip(self._evaluate(layer, nudged), outputs, strict=True)
            if not all(check_agreement(*pair, _ONE_LAYER) for pair in pairs):
                raise Unfit

    def _may_inherit(self, layer: AnyLayer) -> bool:
        inherited = {x: self.inexact[x] for x in layer.inputs if x in self.inexact}
        if any(x.quantization for x in inherited):
            return _keeps_steps(layer)
        coarse = layer.output.quantization and any(inexact.half for inexact in inherited.values())
        return not (inherited and (coarse or is_discontinuous(layer)))

    def _carry(
        self, layer: AnyLayer, inputs: Sequence[Array], outputs: Sequence[Array], exact: bool
    ) -> bool:
        """Simulate and record the errors in the layer's outputs; return whether they are tolerable.

        They come from its inputs' errors and its own rounding. `exact` says that the layer itself
        does not round. Nothing is recorded if they are too large.
        """
        inherited = [self.inexact.get(x) for x in layer.inputs]
        if exact and not any(inherited):
            return True
        runs = [outputs] * _COPIES
        if any(inexact and inexact.copies for inexact in inherited):
            operands = [
                inexact.copies if inexact and inexact.copies else [x] * _COPIES
                for inexact, x in zip(inherited, inputs, strict=True)
            ]
            runs = [self._evaluate(layer, arrays) for arrays in zip(*operands, strict=True)]
        found = {}
        for tensor, value, *copies in zip(layer.outputs, outputs, *runs, strict=True):
            half = tensor.dtype.itemsize == 2 or any(
                inexact and inexact.half for inexact in inherited
            )
            if tensor.quantization:
                if not all(check_agreement(y, value, Tolerance(absolute=1)) for y in copies):
                    return False
                found[tensor] = _Inexact((), False)
            elif tensor.info.is_float:
                if not isinstance(layer.descriptor, layers.Movement):
                    copies = [self._erring(y) for y in copies]
                if not all(
                    check_agreement(y, value, _HALF_MODEL if half else _MODEL) for y in copies
                ):
                    return False
                found[tensor] = _Inexact(copies, half)
        self.inexact.update(found)
        return True

    def _erring(self, y: Array) -> Array:
        """Return `y` with noise that stands for one layer's rounding error.

        Half precision errs in rounding each result, so its noise scales with each element. Float32
        errs in its sums, so its noise scales with the largest.
        """
        sizes = np.abs(y.astype(np.float32))
        return self._nudged(y, sizes.max(initial=0) if y.dtype == np.float32 else sizes)

    def _nudged(self, x: Array, size: Array) -> Array:
        with np.errstate(all="ignore"):
            noise = _NOISE[x.dtype.name] * size * self._random.uniform(-1, 1, x.shape)
            return np.asarray(x.astype(np.float64) + noise).astype(x.dtype)


def is_discontinuous(layer: AnyLayer) -> bool:
    """Whether the least change in an input can make a large one in an output."""
    return (
        getattr(layer.descriptor, "function", None) in _JUMPING
        or isinstance(layer.descriptor, layers.DetectionPostProcess)
        or not all(y.info.is_float or y.quantization for y in layer.outputs)
    )


def _keeps_steps(layer: AnyLayer) -> bool:
    """Whether an error of one quantization step in the inputs stays within one in the outputs.

    That is assumed only of data movement, Concat, Select, ReLU, clip and max pooling, and only if
    they keep the quantization parameters.
    """
    data = [t for t in layer.inputs + layer.outputs if t.quantization]
    if len({(t.dtype, t.quantization) for t in data}) > 1 or not layer.output.quantization:
        return False
    match layer.descriptor:
        case layers.Activation(function="relu" | "clip") | layers.Pooling(function="max"):
            return True
    return isinstance(layer.descriptor, layers.Movement | layers.Concat | layers.Select)
