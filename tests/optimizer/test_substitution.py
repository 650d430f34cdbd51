from dataclasses import replace

import numpy as np
import pytest

import backend_core as bc
from backend_core.layers import Precompiled
from backend_core.plugin import OptimizationViews, Storage

X = {"x": np.float32([-1, 2])}
A, B, C = "head/a", "head/b", "c"


def fuse_head(views, layers):
    if A in layers and B in layers:
        views.fuse([layers[A], layers[B]], Precompiled(lambda x: -abs(x)))


def test_a_fused_layer_runs_in_place_of_its_originals(plan, fake, chain):
    one = fake("one", views=fuse_head)
    optimized = plan(chain, [one])
    assert optimized.load().run(X)["y"].tolist() == [1, 4]
    assert [(layer.type, layer.origins) for layer in one.created] == [
        ("Precompiled", (A, B)),
        ("Activation", (C,)),
    ]
    assert [row.layer for row in optimized.placement] == [A, B, C]


def test_a_deleted_layer_has_no_workload(plan, fake):
    net = bc.Network()
    net.output("y", net.reshape(net.relu(net.input("x", (2,))), (2, 1), name="view"))
    one = fake("one", views=lambda views, layers: views.delete(layers["view"]))
    assert plan(net, [one]).load().run(X)["y"].tolist() == [[0], [2]]
    assert [layer.type for layer in one.created] == ["Activation"]


def stranger(layer):
    return bc.Tensor("stranger", layer.output.info)


def store(views, layer, **fields):
    views.storage[layer.output] = Storage(**{"nbytes": 8, **fields})


def alias_cycle(views, n):
    store(views, n[A], alias=n[B].output)
    store(views, n[B], alias=n[A].output)


PRIVATE = {"form": "packed", "to_logical": lambda data: data}
WRONG = [
    ("of another subgraph", lambda v, n: OptimizationViews(v.subgraph.view([n[A]]))),
    ("replaces no layer", lambda v, n: v.substitute([], [n[A]])),
    ("is not in the subgraph", lambda v, n: v.delete(replace(n[A]))),
    ("mentioned 2 times", lambda v, n: (v.delete(n[A]), v.fail([n[A]], "no"))),
    ("mentioned 2 times", lambda v, n: (fuse_head(v, n), fuse_head(v, n))),
    ("is not a layer", lambda v, n: v.substitute([n[A]], [n[A].descriptor])),
    ("is not a layer", lambda v, n: v.substitute([n[A]], [replace(n[A], inputs=(1,))])),
    ("is not in the subgraph", lambda v, n: v.delete([n[A]])),
    ("needed outside the subgraph", lambda v, n: v.substitute([n[C]], [])),
    ("but nothing makes it", lambda v, n: v.substitute([n[B]], [])),
    (
        "nothing makes it",
        lambda v, n: v.substitute([n[B]], [replace(n[B], inputs=(stranger(n[B]),))]),
    ),
    ("already has a source", lambda v, n: v.substitute([n[B]], [n[B], replace(n[A])])),
    (
        "already has a source",
        lambda v, n: v.substitute([n[B]], [replace(n[B], outputs=n[A].inputs)]),
    ),
    (
        "already has a source",
        lambda v, n: v.substitute([n[B]], [replace(n[B], outputs=n[B].outputs * 2)]),
    ),
    ("form a cycle", lambda v, n: v.fuse([n[A], n[C]], Precompiled(None))),
    (
        "not made in the subgraph",
        lambda v, n: v.storage.update({n[A].inputs[0]: Storage(nbytes=8)}),
    ),
    ("is not a Storage", lambda v, n: v.storage.update({n[A].output: 8})),
    ("must be dense: .* bytes, not 4", lambda v, n: store(v, n[A], nbytes=4)),
    ("impossible size or alignment", lambda v, n: store(v, n[A], nbytes=-4, **PRIVATE)),
    ("impossible size or alignment", lambda v, n: store(v, n[A], alignment=48)),
    ("has no `to_logical`", lambda v, n: store(v, n[A], form="packed")),
    ("must be dense and aligned", lambda v, n: store(v, n[C], **PRIVATE)),
    ("inside its alias", lambda v, n: store(v, n[B], alias=n[A].output, offset=4)),
    ("inside its alias", lambda v, n: store(v, n[B], alias=stranger(n[B]))),
    ("aliases of .* form a cycle", alias_cycle),
    ("input has a private layout", lambda v, n: (store(v, n[A], **PRIVATE), v.delete(n[B]))),
]


@pytest.mark.parametrize(("message", "views"), WRONG)
def test_a_wrong_answer_is_an_error_that_names_the_backend(plan, fake, chain, message, views):
    with pytest.raises(bc.BackendError, match=f"'one' gave a wrong answer.*{message}"):
        plan(chain, [fake("one", views=views), "ref"])


def test_a_layer_that_changes_its_bytes_cannot_be_deleted(plan, fake):
    net = bc.Network()
    net.output("y", net.cast(net.input("x", (2,)), "int32", name="cast"))
    with pytest.raises(bc.BackendError, match="cannot be deleted"):
        plan(net, [fake("one", views=lambda views, layers: views.delete(layers["cast"]))])


def hand_back(views, layers):
    if B in layers:
        views.fail([layers[B]], "out of registers")


def crash(views, layers):
    raise RuntimeError("out of registers")


LATE = [
    ({"views": hand_back}, ["one", "ref", "one"]),
    ({"views": crash}, ["ref", "ref", "ref"]),
    ({"broken": [B]}, ["one", "ref", "one"]),
    ({"broken": [A], "views": fuse_head}, ["ref", "ref", "one"]),
]


@pytest.mark.parametrize(("fault", "expected"), LATE)
def test_a_late_failure_moves_on_with_its_reason(plan, fake, chain, caplog, fault, expected):
    loaded = plan(chain, [fake("one", **fault), "ref"]).load()
    assert [row.backend for row in loaded.placement] == expected
    ((backend, reason),) = loaded.placement[1].refusals
    assert backend == "one"
    assert "out of registers" in reason
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert loaded.run(X)["y"].tolist() == [1, 4]


@pytest.mark.parametrize("fault", [fault for fault, _ in LATE])
def test_a_late_failure_is_an_error_on_request_or_with_nowhere_to_go(plan, fake, chain, fault):
    with pytest.raises(bc.BackendError, match=r"'one' failed.*out of registers"):
        plan(chain, [fake("one", **fault), "ref"], late_failure="error").load()
    with pytest.raises(bc.BackendError, match=r"(?s)no backend can run.*out of registers"):
        plan(chain, [fake("one", **fault)]).load()


def test_a_layer_may_fail_on_several_backends_in_turn(plan, fake, chain):
    loaded = plan(chain, [fake("one", broken=[B]), fake("two", views=hand_back), "ref"]).load()
    assert [backend for backend, _ in loaded.placement[1].refusals] == ["one", "two"]
    assert loaded.run(X)["y"].tolist() == [1, 4]
