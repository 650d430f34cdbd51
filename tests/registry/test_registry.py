"""Plugins that are found, given, broken or at odds."""

import sys
import textwrap

import numpy as np
import pytest

import backend_core as bc
from backend_core.plugin import BackendInfo, Instance, Option, hookimpl
from backend_core.registry import discovery
from tests.runtime.fakes import Fake, affine

PLUGIN = """
from backend_core.plugin import BackendInfo, WorkloadTable, hookimpl

table = WorkloadTable()
is_layer_supported, create_workload = table.is_layer_supported, table.create_workload

@hookimpl
def backend_info():
    return BackendInfo({id!r}, {version}, priority={priority})
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a distribution in a folder on the path. `cl` is hidden, to keep these quick."""
    monkeypatch.syspath_prepend(tmp_path)
    find, modules = discovery.find, []
    hidden = ("cl", "remote")
    monkeypatch.setattr(
        discovery, "find", lambda: {k: v for k, v in find().items() if k not in hidden}
    )

    def install(id, extra="", *, package=None, version=(1, 0), priority=0, calls_itself=None):
        modules.append(module := f"plugin_{package or id}")
        code = PLUGIN.format(id=calls_itself or id, version=version, priority=priority)
        (tmp_path / f"{module}.py").write_text(code + textwrap.dedent(extra))
        (info := tmp_path / f"{module}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[backend_core.backends]\n{id} = {module}\n")
        return module

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def hook(name, body="pass", arguments=""):
    return f"@hookimpl\ndef {name}({arguments}):\n    {body}\n"


BROKEN = {
    "import": ({"extra": "import no_such_driver"}, "failed to import: .*no_such_driver"),
    "syntax": ({"extra": "def ("}, "failed to import: SyntaxError"),
    "exit": ({"extra": "raise SystemExit(3)"}, "failed to import: SystemExit"),
    "newer": ({"version": (1, 99)}, r"API version \(1, 99\)"),
    "older": ({"version": (0, 9)}, r"API version \(0, 9\)"),
    "version": ({"version": ("1", "0")}, "must be a pair"),
    "priority": ({"priority": None}, "priority must be an integer"),
    "misspelt": ({"extra": hook("after_lode")}, "no hook 'after_lode'. Did you mean 'after_load'"),
    "argument": ({"extra": hook("after_load", arguments="contxt")}, "contxt"),
    "undecorated": ({"extra": "def after_load(): pass"}, "not decorated"),
    "lacking": ({"extra": "del create_workload"}, "lacks the required hooks create_workload"),
    "info": ({"extra": hook("backend_info", "return 'bad'")}, "BackendInfo was expected"),
    "alias": ({"calls_itself": "other"}, "calls itself 'other'"),
    "no_device": ({"extra": hook("list_instances", "return []")}, "found no device"),
    "devices": ({"extra": hook("list_instances", "return [3]")}, "not Instance objects"),
    "crash": ({"extra": hook("list_instances", "1 / 0")}, "ZeroDivisionError"),
}


@pytest.mark.parametrize(("fault", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_reported_by_name_and_the_others_work(install, caplog, fault, message):
    install("bad", **fault)
    install("good")
    with bc.Runtime() as runtime:
        for _ in range(2):
            with bc.load(affine(), runtime=runtime) as model:
                assert model.backends == ("good", "ref")
                assert model.run({"x": np.ones(4, "f")})["y"].tolist() == [2] * 4
        (warning,) = caplog.messages
        assert "'bad'" in warning
        assert {s.id: s.available for s in runtime.backends()} == {"good": 1, "bad": 0, "ref": 1}
        with pytest.raises(bc.BackendUnavailableError, match=f"(?s)'bad'.*{message}"):
            bc.load(affine(), ["bad", "ref"], runtime=runtime)


def test_a_device_that_fails_to_open_is_left_out_of_the_default_only(install, caplog):
    install("bad", hook("create_backend_context", "raise OSError('busy')"))
    assert bc.load(affine()).backends == ("ref",)
    assert len(caplog.messages) == 1
    with pytest.raises(bc.BackendError, match=r"'bad' failed in create_backend_context.*busy"):
        bc.load(affine(), ["bad"])


def test_the_default_order_is_by_priority_with_ref_last(install):
    for name, priority in (("a", -10_000_000), ("d", 5), ("b", 0), ("c", 5)):
        install(name, priority=priority)
    assert bc.load(affine()).backends == ("c", "d", "b", "a", "ref")


def test_naming_backends_imports_no_other_plugin_and_adds_none(install):
    stranger = install("stranger")
    install("empty")
    assert bc.load(affine(), ["ref"], {"stranger": {}}).backends == ("ref",)
    with pytest.raises(bc.UnsupportedLayerError, match="no workload for Binary"):
        bc.load(affine(), ["empty"])
    assert stranger not in sys.modules


def test_two_plugins_with_one_id(install):
    install("twin", package="one")
    install("twin", package="two")
    for backends in (None, ["twin"]):
        with pytest.raises(bc.BackendError, match=r"two plugins have the id 'twin': plugin_"):
            bc.load(affine(), backends)
    assert bc.load(affine(), ["ref"]).backends == ("ref",)
    with pytest.raises(bc.BackendError, match="two plugins have the id 'ref'"):
        bc.Runtime([Fake("ref")])


def test_a_plugin_that_is_given_is_known_to_its_runtime_alone():
    with bc.Runtime([Fake()]) as runtime:
        assert bc.load(affine(), ["fake"], runtime=runtime).backends == ("fake",)
    with pytest.raises(bc.BackendUnavailableError, match="unknown backend 'fake'"):
        bc.load(affine(), ["fake"])
    with pytest.raises(bc.BackendUnavailableError, match="pass an instance"):
        bc.load(affine(), [Fake])


@pytest.mark.parametrize(
    ("backends", "options", "error", "message"),
    [
        (["reff"], None, bc.BackendUnavailableError, "Did you mean 'ref'"),
        (["ref:1"], None, bc.BackendUnavailableError, "no instance 'ref:1'"),
        ([None], None, bc.BackendUnavailableError, "is broken"),
        ("ref", None, bc.OptionError, "must be a list"),
        ([], None, bc.OptionError, "must be a list"),
        (["ref", "ref:0"], None, bc.OptionError, "listed twice"),
        (["ref"], {"rfe": {}}, bc.OptionError, "Did you mean 'ref'"),
        (["ref"], {"ref": 3}, bc.OptionError, "must be a dict"),
        (["fake"], {"fake": {"levle": 1}}, bc.OptionError, "Did you mean 'level'"),
        (["fake"], {"fake": {"level": True}}, bc.OptionError, "takes int, not True"),
        (["fake"], {"fake": {"mode": "fats"}}, bc.OptionError, "Did you mean 'fast'"),
    ],
)
def test_bad_choices(backends, options, error, message):
    declared = [Option("level", int, 0, ""), Option("mode", str, "slow", "", choices=["fast"])]
    with bc.Runtime([Fake(options=declared)]) as runtime, pytest.raises(error, match=message):
        runtime.select(backends, options)


def test_each_instance_and_each_set_of_backend_options_has_one_context():
    opened = []

    class Pair(Fake):
        @hookimpl
        def backend_info(self):
            clock = Option("clock", int, 1, "", scope="backend")
            return BackendInfo("pair", (1, 0), options=[clock, Option("level", int, 0, "")])

        @hookimpl
        def list_instances(self):
            return [Instance("left", 0), Instance("right", 1)]

        @hookimpl
        def create_backend_context(self, instance, options):
            opened.append((instance.description, dict(options)))

    with bc.Runtime([backend := Pair()]) as runtime:
        assert list(runtime.backends("pair")[0].instances) == ["pair", "pair:1"]
        for options in ({}, {"pair": {"level": 3}}, {"pair:1": {"clock": 2}}):
            assert runtime.select(["pair", "pair:1"], options).ids == ["pair", "pair:1"]
    assert opened == [("left", {"clock": 1}), ("right", {"clock": 1}), ("right", {"clock": 2})]
    assert backend.counts["close"] == 3
