"""What every workload of `ref` owes its caller."""

import numpy as np
import pytest

from backend_core import layers
from backend_core.plugin import Buffers, Stream
from backend_core.testing import all_cases, check_agreement, layer_tolerance
from backends.ref.plugin import create_workload
from backends.ref.workloads import table

pytestmark = pytest.mark.filterwarnings("error")


def _awkward(x):
    """The same values, read-only, with the axes reversed in memory and a gap after each."""
    spread = np.zeros((*x.shape[::-1], 2), x.dtype)[..., 0].T
    spread[...] = x
    spread.flags.writeable = False
    return spread


@pytest.mark.parametrize("case", [case for case in all_cases() if case.quick], ids=str)
def test_inputs_may_be_read_only_and_not_contiguous(evaluate, case):
    network = case.network()
    values = evaluate(network, case.inputs())
    for layer in network:
        outputs = [np.ones(tensor.shape, tensor.dtype) for tensor in layer.outputs]
        inputs = [_awkward(values[tensor]) for tensor in layer.inputs]
        create_workload(layer, None, None, {}).bind(Buffers(inputs, outputs, (), Stream()))()
        for index, tensor in enumerate(layer.outputs):
            assert check_agreement(outputs[index], values[tensor], layer_tolerance(layer, index))


def test_every_layer_type_has_a_workload():
    kinds = {getattr(layers, name) for name in layers.__all__} - {layers.Precompiled}
    leaves = {k for k in kinds if isinstance(k, type) and not kinds & {*k.__subclasses__()}}
    assert leaves == set(table._entries)
