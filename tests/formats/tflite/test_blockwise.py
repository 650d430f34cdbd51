"""Weights in blocks. LiteRT rounds the data too, so exact values come from the formula."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import backend_core as bc
from tests.formats.tflite.building import (
    XNNPACK,
    Draw,
    LiteRT,
    assemble,
    assert_same,
    const,
    given,
    out,
    pack,
    single,
)

ROWS, DEPTH = 6, 64


def blockwise(name, data, size=32, **details):
    """A model of one node on int4 weights, its feed, and the weights as floats."""
    draw = Draw()
    steps = draw.random.integers(-8, 8, (ROWS, DEPTH))
    # LiteRT keeps these scales as bfloat16, which holds eighths exactly.
    scales = (draw.random.integers(1, 16, (ROWS, DEPTH // size)) / 8).astype(np.float16)
    weights = const(steps[:, ::2] & 15 | (steps[:, 1::2] & 15) << 4, "uint8")
    weights.type, weights.shape = "int4", steps.shape
    options = "FullyConnected" if name == "FULLY_CONNECTED" else None
    inputs = [data, weights, None] if options else [data, weights]
    graph = single(name, inputs, out(shape=(2, ROWS if options else DEPTH)), options)
    graph.nodes[0] = (*graph.nodes[0][:4], [const(scales)], {})
    model = assemble(graph)
    tensors, node = model.subgraphs[0].tensors, model.subgraphs[0].operators[0]
    details = {"scales": node.intermediates.pop(), "zeroPoints": -1, "blockSize": size} | details
    tensors[1].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(**details),
    )
    return pack(model), graph.feed, np.float32(steps * scales.repeat(size, 1))


@pytest.mark.parametrize(("size", "kind"), [(32, "BlockQuantizedMatMul"), (8, "MatMul")])
def test_fully_connected(runtime, backend, size, kind):
    data, feed, weights = blockwise("FULLY_CONNECTED", Draw(1).floats(2, DEPTH), size)
    with bc.load(data, [backend], runtime=runtime) as model:
        assert_same(model.run(feed), {"t2": feed["t0"] @ weights.T})
        assert [row.type for row in model.placement] == [kind]
        if size == 32:
            assert_same(model.run(feed), LiteRT(data, XNNPACK).run(feed), relative=2e-2)


def test_embedding_lookup(runtime, backend):
    data, feed, weights = blockwise("EMBEDDING_LOOKUP", given([5, 0]))
    with bc.load(data, [backend], runtime=runtime) as model:
        assert_same(model.run(feed), {"t2": weights[[5, 0]]})
        assert_same(model.run(feed), LiteRT(data).run(feed))
        assert [row.type for row in model.placement] == ["BlockQuantizedGather"]


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"scales": 99}, "no tensor 99"),
        ({"blockSize": 48}, "blocks of 48"),
        ({"blockShape": [2, 32]}, "blocks other than"),
    ],
)
def test_blocks_that_cannot_be_read(runtime, details, message):
    data, _, _ = blockwise("FULLY_CONNECTED", Draw().floats(2, DEPTH), **details)
    with pytest.raises(bc.Error, match=message):
        bc.load(data, ["ref"], runtime=runtime)
