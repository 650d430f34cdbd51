from dataclasses import astuple

import pytest

import backend_core as bc
from backend_core import report
from backend_core.report.usage import live_bytes


def test_the_explanation_of_a_divided_network(optimized, net):
    found = report.explain(optimized(net))
    assert [(part.backend, *part.layers) for part in found.partitions] == [
        ("device", "dense", "relu"),
        ("ref", "sin"),
        ("device", "gate"),
        ("ref", "cos"),
        ("device", "tanh"),
        ("ref", "softmax"),
    ]
    assert [(fusion.by, fusion.members) for fusion in found.fusions] == [
        ("passes", ("dense", "bias")),
        ("device", ("dense", "relu")),
    ]
    assert [(c.tensor, c.kind, c.nbytes) for c in found.crossings] == [
        (name, "copy", 32) for name in ("relu", "sin", "gate", "cos", "tanh")
    ]
    assert list(map(astuple, found.refusals)) == [
        ("device", "no Unary", ("sin", "cos")),
        ("device", "no Softmax; decomposed: no Unary", ("softmax",)),
    ]
    assert list(map(astuple, found.gaps)) == [
        ("device", "Unary", 2, 4, 4, 128),
        ("device", "Softmax", 1, 1, 1, 32),
    ]


def test_a_layer_that_the_user_kept_off_is_not_missing(optimized, net):
    found = report.explain(optimized(net, exclude={"device": ["Unary"]}))
    assert [gap.type for gap in found.gaps] == ["Softmax"]


def test_live_memory_counts_a_copy_on_both_sides(optimized, net):
    steps = [
        (layer.name, held["device"], held["ref"]) for layer, held in live_bytes(optimized(net))
    ]
    assert steps == [
        ("dense", 48, 0),
        ("dense", 64, 0),
        ("sin", 32, 64),
        ("gate", 96, 32),
        ("cos", 32, 64),
        ("tanh", 64, 32),
        ("softmax", 32, 64),
    ]


def test_a_model_is_explained_while_it_is_open(net):
    with bc.load(net, ["ref"]) as model:
        assert len(report.explain(model).partitions) == 1
    with pytest.raises(bc.OptionError, match="keep it open"):
        report.explain(model)


@pytest.mark.parametrize("show", [report.explain, report.html, report.dot])
def test_a_network_must_be_optimized_first(net, show):
    with pytest.raises(bc.OptionError, match="a Model or an OptimizedNetwork, not Network"):
        show(net)
