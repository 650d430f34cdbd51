"""Weights in blocks and decoders' attention, as files spell them, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import backend_core as bc
from tests.formats.onnx.building import by_onnxruntime, fixed, noise, single

MS = "com.microsoft."


def graph_model(nodes, feeds, constants, outputs=("y",), opset=21):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(
        nodes,
        "decoder",
        inputs,
        [helper.make_tensor_value_info(name, 1, None) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def integers(dtype, *shape):
    bounds = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(bounds.min, bounds.max + 1, shape).astype(dtype)


def types(model):
    return [row.type for row in model.placement]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("zeros", [(), ("zero",)])
def test_dequantized_blocks_stay_packed_for_a_matmul(agrees, dtype, zeros):
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "scale", *zeros], ["w"], axis=0, block_size=32),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    constants = {"q": integers(dtype, 75, 9), "scale": noise(3, 9), "zero": integers(dtype, 3, 9)}
    feeds = {"x": noise(2, 75)}
    assert types(agrees(graph_model(nodes, feeds, constants), feeds)) == ["BlockQuantizedMatMul"]


@pytest.mark.parametrize(
    ("axis", "size", "scales"), [(1, 16, (5, 3)), (0, 2, (3, 33)), (1, 0, (33,))]
)
def test_four_bits_in_any_blocks(agrees, axis, size, scales):
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "scale"], ["w"], axis=axis, block_size=size),
        helper.make_node("Add", ["x", "w"], ["y"]),
    ]
    constants = {"q": integers(ml_dtypes.int4, 5, 33), "scale": np.abs(noise(*scales))}
    feeds = {"x": noise(5, 33)}
    agrees(graph_model(nodes, feeds, constants), feeds)


def test_four_bits_are_refused_where_a_byte_would_saturate_otherwise(load):
    zero = fixed(np.array(0, ml_dtypes.int4))
    model, _ = single("QuantizeLinear", noise(4), fixed(0.01), zero, outputs=("i1",))
    with pytest.raises(bc.UnsupportedLayerError, match="the type int4"):
        load(model)


@pytest.mark.parametrize(
    ("dtype", "bits", "width"),
    [(np.uint8, 4, 24), (np.uint8, 8, 48), (ml_dtypes.int4, 4, 40), (ml_dtypes.uint4, 4, 48)],
)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_an_embedding_stays_packed(agrees, dtype, bits, width, has_zeros):
    zeros = fixed(integers(dtype, 7, 2 if (dtype, bits) == (np.uint8, 4) else 3))
    inputs = fixed(integers(dtype, 7, width)), np.array([[6, 0, -2]]), fixed(noise(7, 3))
    case = single(
        MS + "GatherBlockQuantized", *inputs, *[zeros] * has_zeros, bits=bits, block_size=16
    )
    assert types(agrees(*case)) == ["BlockQuantizedGather"]


def test_tied_weights_are_held_once(load, backend):
    form = {"domain": "com.microsoft", "bits": 4, "block_size": 32}
    nodes = [
        helper.make_node("Reshape", ["codes", "flat"], ["table"]),
        helper.make_node("GatherBlockQuantized", ["table", "ids", "scales"], ["x"], **form),
        helper.make_node("MatMulNBits", ["x", "codes", "scales"], ["y"], K=64, N=2000, **form),
    ]
    codes, scales = integers(np.uint8, 2000, 2, 16), noise(2000, 2)
    feeds = {"ids": np.array([[1999, 3]])}
    source = graph_model(
        nodes, feeds, {"codes": codes, "scales": scales, "flat": np.array([2000, 32])}
    )
    model, expected = load(source, [backend]), by_onnxruntime(source, feeds)["y"]
    np.testing.assert_allclose(model.run(feeds)["y"], expected, 0, 2e-5 * np.abs(expected).max())
    assert model.memory_report.constants == codes.nbytes + scales.nbytes


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 4, 8), (2, 4, 24)])
def test_the_standards_rotation_is_one_layer(agrees, interleaved, shape):
    tables = fixed(noise(9, 3)), fixed(noise(9, 3, seed=1))
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": 6, "num_heads": 3}
    positions = np.array([[0, 1, 2, 3], [8, 7, 0, 0]])
    case = single("RotaryEmbedding", noise(*shape), *tables, positions, opset=23, **attributes)
    assert types(agrees(*case)).count("RotaryEmbedding") == 1


def attention_step(length, **attributes):
    return single(
        MS + "GroupQueryAttention",
        *(noise(1, 1, 128), None, None, *noise(2, 1, 2, 7, 16)),
        *(np.array([length - 1], np.int32), fixed(8, np.int32), *map(fixed, noise(2, 12, 8))),
        outputs=("f4",) * 3,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


@pytest.mark.parametrize("window", [-1, 3])
def test_the_builders_attention_is_offered_whole(agrees, window):
    model, feeds = attention_step(8, do_rotary=1, local_window_size=window)
    kinds = types(agrees(model, feeds))
    expected = {"RotaryEmbedding": 2, "CacheUpdate": 2, "GroupedQueryAttention": 1}
    assert {kind: kinds.count(kind) for kind in expected} == expected


@pytest.mark.parametrize(
    ("length", "do_rotary", "message"), [(9, 0, "cache"), (13, 1, "out of range|cache")]
)
def test_a_position_past_the_cache_or_the_table_is_an_error(
    load, backend, length, do_rotary, message
):
    model, feeds = attention_step(length, do_rotary=do_rotary)
    with pytest.raises(bc.InputError, match=message):
        load(model, [backend]).run(feeds)
