"""Honest backends that compute in coarser arithmetic, and say so. Options plant faults in them."""

import numpy as np

from backend_core import bfloat16, layers
from backend_core.plugin import BackendInfo, Option, Precision, Support, Workload, hookimpl
from tests.testing.faulty.correct import reference_outputs


class Inexact:
    declares = Precision()

    @hookimpl
    def backend_info(self):
        options = [
            Option("gain", float, 1.0, "A factor on every real result."),
            Option("node", str, "", "The node whose result is reversed."),
            Option("declare", bool, True, "Whether it owns up to its arithmetic."),
        ]
        return BackendInfo("inexact", (1, 1), options=options)

    @hookimpl
    def is_layer_supported(self, layer):
        return Support.yes()

    @hookimpl
    def layer_precision(self, options):
        return self.declares if options["declare"] else None

    @hookimpl
    def create_workload(self, layer, options):
        def run(*arrays):
            results = zip(self.compute(layer, arrays), layer.outputs, strict=True)
            results = [scaled(y, tensor, options["gain"]) for y, tensor in results]
            if options["node"] in layer.origins:
                results[0] = np.flip(results[0])
            return tuple(results)

        return Workload.of_function(run)


def scaled(y, tensor, gain):
    if gain == 1 or not (tensor.quantization or tensor.info.is_float):
        return y
    if tensor.info.is_float:
        return (y.astype(np.float64) * gain).astype(y.dtype)
    zero, bounds = tensor.quantization.arrays(y.ndim)[1], np.iinfo(y.dtype)
    return np.clip(np.rint((y - zero) * gain) + zero, bounds.min, bounds.max).astype(y.dtype)


class Float16(Inexact):
    """It rounds every operand, weight and result."""

    declares, inside = Precision(floats="float16"), np.float16

    def compute(self, layer, arrays):
        return list(map(self.rounded, reference_outputs(layer, *map(self.rounded, arrays))))

    def rounded(self, x):
        if x.dtype.kind != "f" and x.dtype != bfloat16:
            return x
        with np.errstate(all="ignore"):
            return x.astype(np.float32).astype(self.inside).astype(np.float32).astype(x.dtype)


class BFloat16(Float16):
    declares, inside = Precision(floats="bfloat16"), bfloat16


class OneStep(Inexact):
    """Its sums of products come out a step low for two values in three, as if truncated."""

    declares = Precision(steps=1)

    def compute(self, layer, arrays):
        results = reference_outputs(layer, *arrays)
        sums = layers.Convolution | layers.TransposeConvolution | layers.MatMul
        if isinstance(layer.descriptor, sums) and layer.output.quantization:
            (y,) = results
            return [y - (self.errs(y) & (y > np.iinfo(y.dtype).min)).astype(y.dtype)]
        return results

    def errs(self, y):
        return y % 3 > 0


class AlwaysAStepLow(OneStep):
    def errs(self, y):
        return True
