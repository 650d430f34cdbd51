import pytest


def gelu(n, x, root=2**0.5):
    return n.add(n.unary(n.divide(x, root), "erf"), 1)


def cubic(n, x, cube):
    return n.add(
        1, n.activation(n.multiply(0.797885, n.add(x, n.multiply(cube, 0.044715))), "tanh")
    )


def factored(n, x):
    inner = n.multiply(
        n.multiply(x, 0.7978845608), n.add(1, n.multiply(n.multiply(x, 0.044715), x))
    )
    return n.multiply(n.multiply(0.5, x), n.add(n.activation(inner, "tanh"), 1))


def relu6(n, x, shift=3):
    return n.activation(n.add(x, shift), "clip", 0, 6)


SPELLINGS = [
    ("gelu", lambda n, x: n.multiply(n.multiply(x, gelu(n, x)), 0.5)),
    ("gelu", lambda n, x: n.multiply(gelu(n, x), n.multiply(0.5, x))),
    ("gelu", lambda n, x: n.multiply(x, n.divide(gelu(n, x), 2))),
    (
        "gelu",
        lambda n, x: n.multiply(
            x, n.add(0.5, n.multiply(0.5, n.unary(n.multiply(x, 0.70710678), "erf")))
        ),
    ),
    (
        "gelu_tanh",
        lambda n, x: n.multiply(n.multiply(x, 0.5), cubic(n, x, n.binary(x, 3, "power"))),
    ),
    (
        "gelu_tanh",
        lambda n, x: n.multiply(0.5, n.multiply(x, cubic(n, x, n.multiply(x, n.multiply(x, x))))),
    ),
    ("gelu_tanh", factored),
    ("silu", lambda n, x: n.multiply(x, n.activation(x, "sigmoid"))),
    ("silu", lambda n, x: n.multiply(n.activation(x, "sigmoid"), x)),
    ("hard_swish", lambda n, x: n.multiply(x, n.activation(x, "hard_sigmoid", 1 / 6, 0.5))),
    ("hard_swish", lambda n, x: n.divide(n.multiply(x, relu6(n, x)), 6)),
    ("hard_swish", lambda n, x: n.multiply(n.multiply(relu6(n, x), 0.166667), x)),
]

LOOK_ALIKES = [
    lambda n, x: n.multiply(x, gelu(n, x)),
    lambda n, x: n.multiply(n.multiply(x, gelu(n, x, 1.41)), 0.5),
    lambda n, x: n.multiply(n.multiply(x, 0.5), cubic(n, x, n.multiply(x, x))),
    lambda n, x: n.multiply(x, n.activation(n.multiply(x, 1.702), "sigmoid")),
    lambda n, x: n.multiply(n.relu(x), n.activation(x, "sigmoid")),
    lambda n, x: n.divide(x, n.activation(x, "sigmoid")),
    lambda n, x: n.multiply(x, n.activation(x, "hard_sigmoid", 0.2, 0.5)),
    lambda n, x: n.divide(n.multiply(x, relu6(n, x, 2)), 6),
    lambda n, x: n.multiply(n.multiply(x, gelu(n, x)), [[[0.5]]]),
]


@pytest.mark.parametrize(("function", "spelling"), SPELLINGS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float16", 2e-3)])
def test_a_spelled_out_activation_becomes_one_layer(case, function, spelling, dtype, tolerance):
    x = case.input(5, 40, dtype=dtype)
    case.feed[x.name] *= 3
    assert case.check(spelling(case.net, x), tolerance=tolerance) == ["Activation"]
    assert case.layers[0].descriptor.function == function


@pytest.mark.parametrize("spelling", LOOK_ALIKES)
def test_a_look_alike_stays(case, spelling):
    assert len(case.check(spelling(case.net, case.input(5, 40)))) > 1
