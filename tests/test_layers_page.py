"""docs/layers.md is true."""

import re

import pytest

import backend_core as bc
from backend_core import layers
from docs import layer_table

ARM_NN = """
    Abs Activation Addition ArgMinMax BatchMatMul BatchNormalization BatchToSpaceNd Cast
    ChannelShuffle Comparison Concat Constant ConvertFp16ToFp32 ConvertFp32ToFp16 Convolution2d
    Convolution3d DepthToSpace DepthwiseConvolution Dequantize Division ElementwiseBinary Exp Fill
    Floor FullyConnected Gather GatherNd InstanceNormalization L2Normalization Log LogSoftmax
    LogicalAnd LogicalNot LogicalOr Lstm Maximum Mean MemCopy MemImport Minimum Multiplication Neg
    Normalization Pad Permute Pooling2d Pooling3d Prelu QLstm Quantize QuantizedLstm Rank Reduce
    Reshape Resize ReverseV2 Rsqrt Sin Slice Softmax SpaceToBatchNd SpaceToDepth Splitter Sqrt Stack
    StridedSlice Subtraction Tile Transpose TransposeConvolution2d UnidirectionalSequenceLstm
"""
TEXT = layer_table.PAGE.read_text(encoding="utf-8")


def test_the_table_is_up_to_date(runtime):
    assert layer_table.page(runtime) == TEXT, "run python docs/layer_table.py"


@pytest.mark.parametrize("row", layer_table.ROWS, ids=lambda row: row.names)
def test_no_backend_has_a_gap(runtime, row):
    assert layer_table.answer(runtime, "ref", row) == row.types
    assert not row.on_cl or layer_table.answer(runtime, "cl", row) == row.types


def test_every_name_of_arm_nn_is_mapped():
    mapped = {name for row in layer_table.ROWS for name in row.names.split(", ")}
    assert set(ARM_NN.split()) - mapped == {"Constant", "Rank", "MemCopy", "MemImport"}


def test_every_layer_type_has_a_row_and_every_method_exists():
    kinds = {getattr(layers, name) for name in layers.__all__} - {layers.Precompiled}
    leaves = {
        k.__name__ for k in kinds if isinstance(k, type) and not kinds & {*k.__subclasses__()}
    }
    assert {row.case.partition("-")[0] for row in layer_table.ROWS} == leaves
    methods = {word.partition("(")[0] for row in layer_table.ROWS for word in row.builder.split()}
    assert methods <= set(dir(bc.Network))


def test_the_examples_run():
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL):
        exec(block, namespace)
    assert "test_random_networks" in namespace
