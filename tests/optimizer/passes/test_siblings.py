import pytest

import backend_core as bc


def test_twins_merge_all_the_way_down(case, net):
    x = case.input(3, 4)
    a, b = (net.relu(net.add(x, 2, name=f"add{i}"), name=f"relu{i}") for i in range(2))
    assert case.check(a, b, net.add(x, 3)) == ["Binary", "Activation", "Binary"]
    assert [layer.origins for layer in case.layers[:2]] == [("add0", "add1"), ("relu0", "relu1")]


def test_layers_that_differ_only_in_output_scale_are_not_twins(case, net):
    x = case.input(8, dtype="int8", quantization=bc.Quantization(0.1))
    assert len(case.check(*(net.relu(x, quantization=bc.Quantization(s)) for s in (0.1, 1)))) == 2


@pytest.mark.parametrize("transposed", [False, True])
def test_projections_of_one_input_become_one_matmul(case, net, transposed):
    x = case.input(2, 3, 8)

    def projection(width, bias):
        weights = case.data(width, 8) if transposed else case.data(8, width)
        return net.matmul(x, weights, bias, transpose_b=transposed, name=f"to{width}")

    early = net.relu(projection(4, case.data(4)))
    kinds = case.check(early, projection(5, None), projection(6, case.data(6)))
    assert kinds == ["MatMul", "Split", "Activation"]
    assert (case.layers[0].name, case.layers[0].origins) == ("to4", ("to4", "to5", "to6"))


def test_weights_given_at_run_time_do_not_merge(case, net):
    x = case.input(3, 8)
    outputs = net.matmul(x, case.data(8, 4)), net.matmul(x, case.input(8, 4))
    assert case.check(*outputs) == ["MatMul", "MatMul"]


def test_a_pinned_sibling_stays_apart(case, net):
    x = case.input(3, 8)
    outputs = [net.matmul(x, case.data(8, 4), name=name) for name in "qkv"]
    assert case.check(*outputs, pin={"q": "ref"}) == ["MatMul", "MatMul", "Split"]
