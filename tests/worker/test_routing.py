"""What `--remote` makes of the other flags."""

import pytest

import backend_core as bc
from backend_core.cli.loading import LoadFlags, under_test


def test_backends_options_pins_and_exclusions_follow_the_flag(runtime):
    options = ["npu.fast=yes", "remote.timeout=5"]
    flags = LoadFlags(
        backend=["npu,ref"], option=options, remote="go", pin=["a=npu", "b=ref"], exclude=["npu=c"]
    )
    keywords = flags.keywords(runtime)
    far = {"command": "go", "backend": "npu", "options": {"fast": "yes"}, "timeout": 5.0}
    assert keywords["backends"] == ["remote@npu", "ref"]
    assert keywords["options"] == {"remote@npu": far}
    assert (keywords["pin"], keywords["exclude"]) == (
        {"a": "remote@npu", "b": "ref"},
        {"remote@npu": ["c"]},
    )
    assert under_test("npu", ["fast=yes", "remote.timeout=5"], "go") == ("remote@npu", far)


def test_the_reference_goes_only_when_it_is_alone():
    assert LoadFlags(backend=["ref"], remote="go").backends == ["remote@ref"]
    assert LoadFlags(remote="go").backends == ["remote", "ref"]


def test_options_of_a_backend_that_is_not_named_are_not_dropped(runtime):
    with pytest.raises(bc.OptionError, match="options are given for 'cl'"):
        LoadFlags(option=["cl.fp16=true"], remote="go").options(runtime)
