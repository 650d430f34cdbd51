import numpy as np
import pytest

import backend_core as bc

X = {"x": np.float32([-1, 2])}


def where(optimized):
    return [row.backend for row in optimized.placement]


def test_each_layer_goes_to_the_first_that_accepts_and_keeps_the_refusals(plan, fake, chain):
    optimized = plan(chain, [fake("one", ["head/a"]), fake("two", ["Unary"]), "ref"])
    assert where(optimized) == ["one", "two", "ref"]
    assert [row.refusals for row in optimized.placement] == [
        (),
        (("one", "one has no Unary"),),
        (("one", "one has no Activation"), ("two", "two has no Activation")),
    ]
    assert optimized.load().run(X)["y"].tolist() == [1, 4]


def test_layers_that_nobody_takes_are_listed_at_once(plan, fake, chain):
    with pytest.raises(bc.UnsupportedLayerError) as error:
        plan(chain, [fake("one", ["head/b"]), fake("two", [])])
    assert "2 of the layers" in str(error.value)
    assert "'head/a' (Unary): one: one has no Unary | two: two has no Unary" in str(error.value)
    assert "'c' (Activation)" in str(error.value)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("head/b", ["one", "ref", "one"]),
        ("head/*", ["ref", "ref", "one"]),
        ("?", ["one", "one", "ref"]),
        ("Activation", ["one", "one", "ref"]),
        (bc.layers.Unary, ["ref", "ref", "one"]),
        (bc.layers.Arithmetic, ["ref", "ref", "ref"]),
    ],
)
def test_pin_and_exclude_by_name_pattern_and_type(plan, fake, chain, selector, expected):
    pinned = plan(chain, [fake("one"), "ref"], pin={selector: "ref"})
    excluded = plan(chain, [fake("one"), "ref"], exclude={"one": [selector]})
    assert where(pinned) == where(excluded) == expected
    assert not any(row.refusals for row in pinned.placement)
    reasons = {reason for row in excluded.placement for _, reason in row.refusals}
    assert reasons == {"kept off this backend by `exclude`"}


def test_the_first_pin_that_matches_counts(plan, fake, chain):
    pin = {"head/a": "one", "head/*": "ref", "head/b": "one"}
    assert where(plan(chain, [fake("one"), "ref"], pin=pin)) == ["one", "ref", "one"]


def test_brackets_in_a_selector_stand_for_themselves(plan, fake):
    net = bc.Network()
    y = net.unary(net.relu(net.input("x", (2,)), name="block[0]/relu"), "neg", name="block0/neg")
    net.output("y", y)
    assert where(plan(net, [fake("one"), "ref"], pin={"block[0]/*": "ref"})) == ["ref", "one"]


def test_a_pin_is_never_overruled(plan, fake, chain):
    with pytest.raises(bc.UnsupportedLayerError, match=r"'c' \(Activation, pinned to 'one'\)"):
        plan(chain, [fake("one", ["Unary"]), "ref"], pin={"c": "one"})


def test_layers_that_are_sent_different_ways_do_not_merge(plan, fake):
    net = bc.Network()
    y = net.matmul(net.input("x", (1, 2)), np.eye(2), name="dense")
    net.output("y", net.add(y, 1, name="bias"))
    assert where(plan(net, [fake("one"), "ref"], pin={"bias": "ref"})) == ["one", "ref"]
    assert where(plan(net, [fake("one"), "ref"], pin={"bias": "ref", "dense": "ref"})) == ["ref"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": {"head/x": "ref"}}, "no layer matches 'head/x'. Did you mean 'head/"),
        ({"pin": {"tail/*": "ref"}}, "no layer matches"),
        ({"pin": {"c": "gpu"}}, "'gpu' is not among the chosen backends"),
        ({"pin": {int: "ref"}}, "by name, pattern or type"),
        ({"pin": ["c"]}, "pin maps layers to a backend"),
        ({"exclude": {"ref": "c"}}, "a list of layers"),
        ({"exclude": {"ref": bc.layers.Unary}}, "a list of layers"),
        ({"exclude": {"ref": [["c"]]}}, "by name, pattern or type"),
        ({"placement": "fast"}, "'preference' or 'fastest'"),
        ({"late_failure": "ignore"}, "'replace' or 'error'"),
        ({"passes": "no"}, "True or False"),
        ({"pins": {}}, "Did you mean 'pin'"),
    ],
)
def test_a_wrong_option_is_named(plan, chain, options, message):
    with pytest.raises(bc.OptionError, match=message):
        plan(chain, ["ref"], **options)


@pytest.fixture
def silu():
    net = bc.Network()
    net.output("y", net.activation(net.input("x", (2,)), "silu", name="silu"))
    return net


def primitives(*functions):
    return lambda layer: getattr(layer.descriptor, "function", None) in functions


def test_a_backend_gets_a_layer_in_pieces_before_the_next_gets_it_whole(plan, fake, silu):
    optimized = plan(silu, [fake("one", primitives("sigmoid", "multiply")), "ref"])
    assert [(row.backend, row.type, row.origins) for row in optimized.placement] == [
        ("one", "Activation", ("silu",)),
        ("one", "Binary", ("silu",)),
    ]
    np.testing.assert_allclose(optimized.load().run(X)["y"], [-0.2689414, 1.7615942], 1e-6)


def test_the_refusal_names_the_missing_piece(plan, fake, silu):
    (row,) = plan(silu, [fake("one", primitives("sigmoid")), "ref"]).placement
    assert row.refusals == (("one", "one has no Activation; decomposed: one has no Binary"),)


def test_pieces_may_be_shared_out_if_nobody_takes_them_all(plan, fake, silu):
    backends = [fake("one", primitives("multiply")), fake("two", primitives("sigmoid"))]
    assert where(plan(silu, backends)) == ["two", "one"]


def test_a_quantized_layer_runs_on_a_float_backend_between_conversions(plan, fake):
    net = bc.Network()
    net.output("y", net.relu(net.input("x", (2,), "int8", bc.Quantization(0.5, 3))))
    floats = fake("one", lambda x: "uantize" in x.type or x.output.info.is_float)
    optimized = plan(net, [floats])
    assert [row.type for row in optimized.placement] == ["Dequantize", "Activation", "Quantize"]
    assert optimized.load().run({"x": np.int8([-5, 9])})["y"].tolist() == [3, 9]


@pytest.fixture
def biased():
    net = bc.Network()
    net.output("y", net.add(net.matmul(net.input("x", (1, 2)), np.eye(2)), 1))
    return net


def test_a_backend_opts_out_of_a_pass(plan, fake, biased):
    skipping = fake("one", skipped_passes=frozenset({"fold_scale_and_bias"}))
    assert len(plan(biased, [skipping]).placement) == 2
    assert len(plan(biased, [fake("one")]).placement) == 1


def test_a_backend_opts_out_of_a_pass_by_its_released_name(plan, fake, caplog):
    net = bc.Network()
    x = net.input("x", (2,))
    net.output("y", net.add(net.unary(x, "exp"), net.unary(x, "exp")))
    assert len(plan(net, [fake("one", skipped_passes=frozenset({"merge_twins"}))]).placement) == 3
    assert len(plan(net, [fake("one")]).placement) == 2
    assert "not a pass" not in caplog.text


def test_a_misspelt_pass_is_reported(plan, fake, biased, caplog):
    plan(biased, [fake("one", skipped_passes=frozenset({"fold_pading"}))])
    assert "Did you mean 'fold_padding'?" in caplog.text


def test_the_passes_never_make_a_model_impossible(plan, fake, biased, caplog):
    optimized = plan(biased, [fake("one", lambda layer: len(layer.inputs) == 2)])
    assert [row.type for row in optimized.placement] == ["MatMul", "Binary"]
    assert "Leaving out the optimizer's passes" in caplog.text


def test_constants_fold_and_dead_layers_go_without_any_backend_being_asked(plan, fake):
    net, one = bc.Network(), fake("one", ["Binary"])
    x = net.input("x", (2,))
    net.relu(x)
    net.output("y", net.add(x, net.unary(net.constant([4.0, 9.0]), "sqrt")))
    assert plan(net, [one]).load().run(X)["y"].tolist() == [1, 5]
    assert [layer.type for layer in one.offered] == ["Binary"]


def test_an_impossible_network_is_refused(plan, chain):
    with pytest.raises(bc.ModelError, match="has no output"):
        plan(bc.Network(), ["ref"])
    chain.output("z", chain.relu(bc.Network().input("other", (2,))))
    with pytest.raises(bc.ModelError, match="of another network"):
        plan(chain, ["ref"])
