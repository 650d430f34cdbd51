import numpy as np
import pytest

import backend_core as bc


def test_layers_that_change_nothing_go(case, net):
    x = case.input(2, 3, 4)
    y = net.pad(net.slice(x, np.s_[:, 0:9]), [(0, 0)] * 3, "reflect")
    y = net.concat([case.input(2, 0, 4), net.broadcast_to(y, x.shape)], 1)
    y = net.resize(net.split(net.multiply(1, y), 1, 0)[0], x.shape, "linear")
    assert case.check(net.relu(net.reduce(net.divide(y, 1), "sum", ()))) == ["Activation"]


def test_look_alikes_stay(case, net):
    x = case.input(2, 3)
    zoomed = net.apply(bc.layers.Resize(x.shape, "linear", scales=(1, 1.3)), x)
    widened = net.multiply(x, np.ones((1, 1, 1)))
    assert len(case.check(net.reverse(x, [1]), zoomed, net.divide(1, x), widened)) == 4


@pytest.mark.parametrize(
    ("types", "count"),
    [
        (("float16", "float32", "float16"), 0),
        (("int8", "int32", "float32"), 1),
        (("float32", "float16", "float32"), 2),
        (("int8", "float32", "uint8"), 2),
        (("int32", "int8", "int32"), 2),
        (("int64", "float64", "int64"), 2),
    ],
)
def test_casts_merge_only_where_nothing_is_lost(case, net, types, count):
    y = net.cast(net.cast(case.input(50, dtype=types[0]), types[1]), types[2])
    assert len(case.check(y, tolerance=0)) == count


def test_slices_pads_and_concats_merge(case, net):
    x = case.input(9, 8)
    sliced = net.slice(net.slice(x, np.s_[::-2, 1:]), np.s_[1::2, ::-3])
    padded = net.pad(net.pad(x, [(1, 0), (0, 2)], value=3), [(2, 1), (0, 0)], value=3)
    joined = net.concat([net.concat([x, padded_rows := case.input(2, 8)], 0), padded_rows], 0)
    undone = net.concat(net.split(x, [3, 5], 1), 1)
    assert case.check(sliced, padded, joined, undone, tolerance=0) == ["Slice", "Pad", "Concat"]


def test_pads_of_different_values_and_reordered_parts_stay(case, net):
    x = case.input(4, 4)
    padded = net.pad(net.pad(x, [(1, 1)] * 2, value=3), [(1, 1)] * 2)
    swapped = net.concat(net.split(x, 2, 1)[::-1], 1)
    assert case.check(padded, swapped, tolerance=0) == ["Pad", "Pad", "Split", "Concat"]


def test_transposes_and_reshapes_cancel(case, net):
    x = case.input(2, 3, 4)
    y = net.transpose(net.transpose(x, (1, 2, 0)), (2, 0, 1))
    assert case.check(net.reshape(net.reshape(y, (6, 4)), x.shape)) == []


def test_a_transpose_of_axes_of_size_one_is_a_reshape(case, net):
    assert case.check(net.transpose(case.input(2, 5, 1, 1), (0, 2, 3, 1))) == ["Reshape"]


def test_a_transpose_between_reshapes_becomes_one_layer(case, net):
    y = net.transpose(net.reshape(case.input(2, 3, 4, 5), (6, 4, 5)), (0, 2, 1))
    assert case.check(net.reshape(y, (2, 3, 5, 4))) == ["Transpose"]


@pytest.mark.parametrize("seed", range(4))
def test_random_runs_give_numpys_result_in_no_more_layers(fresh, seed):
    random = np.random.default_rng(seed)

    def shape():
        sizes = np.ones(random.integers(1, 6), int)
        np.multiply.at(sizes, random.integers(len(sizes), size=4), [2, 2, 3, 3])
        return sizes.tolist()

    for _ in range(60):
        case = fresh()
        y = case.input(*shape())
        expected = case.feed[y.name]
        for _ in range(count := random.integers(1, 8)):
            if random.random() < 0.5:
                y = case.net.reshape(y, shape())
                expected = expected.reshape(y.shape)
            else:
                order = random.permutation(y.rank).tolist()
                y, expected = case.net.transpose(y, order), expected.transpose(order)
        assert len(case.check(y)) <= count
        np.testing.assert_array_equal(case.results[0], expected)


@pytest.mark.parametrize("flag", [False, True])
def test_transposes_become_a_matmuls_flags(case, net, flag):
    a, b = (net.transpose(case.input(2, 4, 4), (0, 2, 1)) for _ in range(2))
    assert case.check(net.matmul(a, b, transpose_a=flag)) == ["MatMul"]


def test_a_quantized_matmul_keeps_its_output_scale(case, net):
    a, b = (case.input(4, 4, dtype="int8", quantization=bc.Quantization(0.1)) for _ in range(2))
    y = net.matmul(a, net.transpose(b), quantization=bc.Quantization(3, 100), stored_as="uint8")
    assert case.check(y, tolerance=0) == ["MatMul"]
