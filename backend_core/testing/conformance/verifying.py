"""Checks the outputs of one conformance case, allowing for the backend's declared precision."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...graph.builder.assembly import Folder
from ...graph.constant import Array
from ...runtime.selection import OptimizedNetwork
from ..agreement import Agreement, Tolerance, check_agreement
from ..allowance import Allowance
from ..declared import Precisions, representable

Arrays = Mapping[str, Array]


class Verifier:
    """Compares a case's outputs with the expected ones.

    It uses the case's own tolerances, loosened only if the backend declares a lower precision.
    """

    def __init__(
        self,
        optimized: OptimizedNetwork,
        tolerances: Mapping[str, Tolerance],
        precisions: Precisions,
        fold: Folder,
    ):
        self._optimized, self._tolerances, self._fold = optimized, tolerances, fold
        self.precisions = precisions
        self._allowances: dict[int, tuple[object, Allowance]] = {}

    def fed(self, inputs: Arrays) -> Arrays:
        """Return `inputs` rounded to the backend's declared float formats, clamping overflows.

        The backend and the reference then compute on the same values.
        """
        for precision in dict.fromkeys(self.precisions.values()):
            inputs = {name: representable(x, precision, clamp=True) for name, x in inputs.items()}
        return inputs

    def mismatch(self, outputs: Arrays, expected: Arrays, inputs: Arrays | None) -> str | None:
        """Describe the first wrong output, or return None if all agree.

        `inputs` matter only if the backend declares a low precision. They then let tolerances widen
        for errors that grow from layer to layer, and excuse elements that overflow that precision.
        """
        for name, tensor in self._optimized.outputs.items():
            if not (verdict := self._judge(name, outputs[name], expected[name], inputs)):
                shape = np.shape(expected[name])
                return f"output {name!r} ({tensor.info.with_shape(shape)}) has {verdict}"
        return None

    def _judge(self, name: str, actual: Array, expected: Array, inputs: Arrays | None) -> Agreement:
        tensor, rule = self._optimized.outputs[name], self._tolerances[name]
        if not self.precisions:
            return check_agreement(actual, expected, rule, tensor.quantization)
        allowance = self._allowance(inputs)
        fixed = allowance.fixed_rule(tensor, rule)
        if (
            verdict := check_agreement(actual, expected, fixed, tensor.quantization)
        ) or inputs is None:
            return verdict
        if (beyond := allowance.overflows(tensor)) is not None:
            actual, expected = (np.where(beyond, x.dtype.type(0), x) for x in (actual, expected))
        return allowance.judge(tensor, actual, expected, rule)[0]

    def _allowance(self, inputs: Arrays | None) -> Allowance:
        if id(inputs) not in self._allowances:
            optimized = self._optimized
            values = {optimized.inputs[name]: x for name, x in (inputs or {}).items()}
            outputs = list(optimized.outputs.values())
            allowance = Allowance(
                optimized.graph.layers, values, outputs, self.precisions, self._fold
            )
            self._allowances[id(inputs)] = (inputs, allowance)
        return self._allowances[id(inputs)][1]
