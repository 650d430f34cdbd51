"""Building a plan's programs: as one batch, and with kernels that allow only small groups."""

import sys
from concurrent.futures import wait
from dataclasses import replace

import numpy as np
import pytest

import backend_core as bc
from backends.cl.drivers import child, compilers, discovery, pocl
from backends.cl.runtime.compiler import CLCompiler
from backends.cl.runtime.launch import BuiltLaunch
from tests.backends.cl.families import network

FUNCTIONS = {"abs": np.abs, "neg": np.negative, "floor": np.floor, "ceil": np.ceil}


@pytest.fixture
def compiled_here(monkeypatch, tmp_path):
    """The templates that this process compiles. It lets a helper finish one before it goes on."""
    if not pocl.compiles_in_other_processes(discovery.find_devices()[0]):
        pytest.skip("it takes PoCL and two cores")
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path))
    names, compile_here, start = [], CLCompiler._compile, compilers.start

    def recording(self, spec):
        names.append(spec.template)
        return compile_here(self, spec)

    def waiting(*arguments):
        futures = start(*arguments)
        wait(futures[-1:], timeout=120)
        return futures

    monkeypatch.setattr(CLCompiler, "_compile", recording)
    monkeypatch.setattr(compilers, "start", waiting)
    return names


def run_four_programs():
    net, x = bc.Network(), np.array([-1.5, 2.25], np.float32)
    for name in FUNCTIONS:
        net.output(name, net.unary(net.input(f"for_{name}", (2,)), name))
    options = {"cl": {"merge_launches": False}}  # A launch list is a fifth program.
    with bc.Runtime() as runtime, bc.load(net, ["cl"], options, runtime=runtime) as model:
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


@pytest.mark.parametrize("name", ["layer_norm-float32", "max_pool-float32"])
def test_a_kernel_that_allows_only_small_groups_gets_them(on_cl, monkeypatch, name):
    get, bind, sizes = CLCompiler.get, BuiltLaunch.bind, []

    def recording(built, *arguments):
        sizes.append(built.launch.group_size[0])
        return bind(built, *arguments)

    monkeypatch.setattr(CLCompiler, "get", lambda *given: replace(get(*given), max_work_group=24))
    monkeypatch.setattr(BuiltLaunch, "bind", recording)
    on_cl(network(name), schedule="gpu")
    assert 1 < max(sizes) <= 24
