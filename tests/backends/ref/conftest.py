import pytest

import backend_core as bc


@pytest.fixture
def evaluate(runtime):
    """Runs a network on `ref` as it stands, and returns the value of every tensor."""

    def run(network, inputs=None):
        tensors = list(dict.fromkeys(t for layer in network for t in layer.inputs + layer.outputs))
        opened = bc.Network.of(network.inputs, network, {str(i): t for i, t in enumerate(tensors)})
        with bc.load(opened, ["ref"], passes=False, runtime=runtime) as model:
            return dict(zip(tensors, model.run(inputs or {}).values(), strict=True))

    return run
