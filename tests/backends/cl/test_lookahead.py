"""Compiling a plan's programs in other processes."""

import sys
from concurrent.futures import wait

import numpy as np
import pytest

import backend_core as bc
from backends.cl.drivers import child, compilers, discovery, pocl
from backends.cl.runtime import programs

FUNCTIONS = {"abs": np.abs, "neg": np.negative, "floor": np.floor, "ceil": np.ceil}


@pytest.fixture
def compiled_here(monkeypatch, tmp_path):
    """The templates that this process compiles. It lets a helper finish one before it goes on."""
    if not pocl.compiles_in_other_processes(discovery.find_devices()[0]):
        pytest.skip("it takes PoCL and two cores")
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path))
    names, compile_here, start = [], programs.Programs._compile, compilers.start

    def recording(self, recipe, flags):
        names.append(recipe.template)
        return compile_here(self, recipe, flags)

    def waiting(*arguments):
        futures = start(*arguments)
        wait(futures[-1:], timeout=120)
        return futures

    monkeypatch.setattr(programs.Programs, "_compile", recording)
    monkeypatch.setattr(compilers, "start", waiting)
    return names


def run_four_programs():
    net, x = bc.Network(), np.array([-1.5, 2.25], np.float32)
    for name in FUNCTIONS:
        net.output(name, net.unary(net.input(f"for_{name}", (2,)), name))
    with bc.Runtime() as runtime, bc.load(net, ["cl"], runtime=runtime) as model:
        outputs = model.run(dict.fromkeys(net.inputs, x))
        for name, function in FUNCTIONS.items():
            np.testing.assert_array_equal(outputs[name], function(x))
        return model.cache_report


def test_helpers_compile_what_comes_next_and_it_is_cached(compiled_here):
    assert run_four_programs().compiled == 4
    assert 1 <= len(compiled_here) < 4
    assert run_four_programs().compiled == 0


@pytest.mark.parametrize("answer", ["", "print('not hex')", "print('00ff')"])
def test_what_a_helper_fails_at_is_compiled_here(compiled_here, monkeypatch, answer):
    code = f"print(flush=True); input(); {answer}"
    monkeypatch.setattr(child, "command", lambda *_: [sys.executable, "-c", code])
    assert run_four_programs().compiled == 4
    assert len(compiled_here) == 4
