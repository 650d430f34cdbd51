"""The decomposition of every composite layer equals the layer whole."""

import pytest

import backend_core as bc
from backend_core import layers
from backend_core.optimizer.partition.decomposition import decompose
from backend_core.testing import all_cases, check_agreement

pytestmark = pytest.mark.filterwarnings("error")

COMPOSITE = {
    name
    for name in layers.__all__
    if getattr(getattr(layers, name), "decompose", None) not in (None, layers.Descriptor.decompose)
}


def _decomposition(layer):
    return decompose(layer, lambda _: None)


def _decomposes(case):
    return case.layer in COMPOSITE and any(map(_decomposition, case.network()))


CASES = [case for case in all_cases() if _decomposes(case)]


def test_every_composite_layer_has_a_case():
    assert {case.layer for case in CASES} == COMPOSITE


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_decomposition_equals_the_whole(evaluate, case):
    network, inputs = case.network(), case.inputs()
    pieces = [piece for layer in network for piece in _decomposition(layer) or [layer]]
    whole, apart = (
        evaluate(network, inputs),
        evaluate(bc.Network.of(network.inputs, pieces, {}), inputs),
    )
    for name, tensor in network.outputs.items():
        tolerance = case.tolerances()[name]
        verdict = check_agreement(apart[tensor], whole[tensor], tolerance, tensor.quantization)
        assert verdict, f"{name}: {verdict}"
