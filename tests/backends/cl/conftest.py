import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement
from backends.cl.runtime.merged import PlannedLaunch
from tests.backends.cl.families import noise_for


@pytest.fixture(params=["cpu", "gpu"])
def schedule(request):
    return request.param


@pytest.fixture
def launched(monkeypatch):
    """The kernel's name, for each launch that is bound."""
    names, bind = [], PlannedLaunch.bind

    def recording(launch, *arguments):
        names.append(launch.built.program.name)
        return bind(launch, *arguments)

    monkeypatch.setattr(PlannedLaunch, "bind", recording)
    return names


@pytest.fixture
def on_cl(runtime):
    """Runs a network on `cl` with no neutral passes, and checks it against `ref`."""

    def run(net, inputs=None, tolerance=None, **options):
        inputs = inputs or noise_for(net)
        with (
            bc.load(net, ["ref"], passes=False, runtime=runtime) as reference,
            bc.load(net, ["cl"], {"cl": options}, passes=False, runtime=runtime) as model,
        ):
            expected, actual = reference.run(inputs), model.run(inputs)
        for name, tensor in net.outputs.items():
            rule = tolerance or _rule(tensor)
            verdict = check_agreement(actual[name], expected[name], rule, tensor.quantization)
            assert verdict, f"{name}: {verdict}"
        return actual

    return run


def _rule(tensor):
    if tensor.info.is_float:
        return Tolerance(relative=2e-3 if tensor.dtype == np.float16 else 2e-5)
    return Tolerance(absolute=1 if tensor.quantization else 0)
