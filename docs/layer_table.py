"""Rewrites the table in layers.md from what the backends say they take.

Run it with `python docs/layer_table.py`. A test fails when the page is out of date.
"""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import backend_core as bc
from backend_core.testing import Case, all_cases

PAGE = Path(__file__).with_name("layers.md")
BACKENDS = ("cl", "ref")

GROUPS = {
    "F": ("float32", "float16", "bfloat16"),
    "Q": ("quint8", "qint8", "qint16"),
    "I": ("int32", "int64"),
}
ANY = "F Q I bool"


class Row(NamedTuple):
    names: str
    """Arm NN's names for it, or else the usual one."""
    case: str
    """The layer type and the variant of the conformance case that the backends are asked about."""
    builder: str
    types: str
    on_cl: bool = True
    """Whether `cl` is meant to take it."""


ROWS = (
    Row("Convolution2d", "Convolution-same", "convolution", "F Q"),
    Row("Convolution3d", "Convolution-3d", "convolution", "F Q"),
    Row("DepthwiseConvolution", "Convolution-depthwise_multiplier", "convolution(groups=)", "F Q"),
    Row("TransposeConvolution2d", "TransposeConvolution-strided", "transpose_convolution", "F Q"),
    Row("FullyConnected", "MatMul-fully_connected", "fully_connected", "F Q"),
    Row("BatchMatMul", "MatMul-broadcast", "matmul", "F Q"),
    Row("Pooling2d", "Pooling-average", "pooling", "F Q"),
    Row("Pooling3d", "Pooling-max_3d", "pooling", "F Q"),
    Row("Activation", "Activation-gelu", "activation relu", "F Q"),
    Row("Prelu", "Prelu-per_channel", "prelu", "F Q"),
    Row("Abs, Neg", "Unary-abs", "unary", "F Q I"),
    Row("Exp, Log, Rsqrt, Sqrt, Sin, Floor", "Unary-log", "unary", "F Q"),
    Row("Addition, Subtraction", "Binary-subtract", "add subtract", "F Q I"),
    Row("Multiplication, Division", "Binary-divide", "multiply divide", "F Q I"),
    Row("Maximum, Minimum", "Binary-maximum", "maximum minimum", "F Q I"),
    Row("ElementwiseBinary", "Binary-power", "binary", "F Q I"),
    Row("Comparison", "Comparison-relations_equal", "compare", ANY),
    Row("LogicalAnd, LogicalOr", "Binary-and", "binary", "I bool"),
    Row("LogicalNot", "Unary-not", "unary", "I bool"),
    Row("BatchNormalization", "BatchNormalization-channels_first", "batch_normalization", "F"),
    Row("InstanceNormalization", "GroupNormalization-instance", "group_normalization", "F"),
    Row("L2Normalization", "L2Normalization-channels", "l2_normalization", "F Q"),
    Row("Normalization", "LocalResponseNormalization-within", "apply", "F"),
    Row("Softmax", "Softmax-inner_axis", "softmax", "F Q"),
    Row("LogSoftmax", "Softmax-log", "softmax(log=True)", "F Q"),
    Row("Reduce, Mean", "Reduce-mean", "reduce", "F Q I"),
    Row("ArgMinMax", "ArgMinMax-min", "arg_min_max", "F Q I"),
    Row("Resize", "Resize-linear", "resize", "F Q"),
    Row("Pad", "Pad-reflect", "pad", ANY),
    Row("Concat", "Concat-channels", "concat", ANY),
    Row("Stack", "Concat-stack", "stack", ANY),
    Row("Splitter", "Split-uneven", "split", ANY),
    Row("Reshape", "Reshape-merge", "reshape", ANY),
    Row("Slice, StridedSlice", "Slice-masks", "slice slice_axis", ANY),
    Row("ReverseV2", "Slice-reverse", "reverse", ANY),
    Row("Transpose", "Transpose-to_last", "transpose move_axis", ANY),
    Row("Permute", "Transpose-permute", "permute", ANY),
    Row("BatchToSpaceNd", "BatchToSpace-cropped", "batch_to_space", ANY),
    Row("SpaceToBatchNd", "SpaceToBatch-padded", "space_to_batch", ANY),
    Row("DepthToSpace", "DepthToSpace-blocks_first", "depth_to_space", ANY),
    Row("SpaceToDepth", "SpaceToDepth-blocks_first", "space_to_depth", ANY),
    Row("ChannelShuffle", "ChannelShuffle-channels_first", "channel_shuffle", ANY),
    Row("Gather", "Gather-batch_dims", "gather", ANY),
    Row("GatherNd", "GatherNd-batch_dims", "gather_nd", ANY),
    Row("Tile", "BroadcastTo-tile", "tile", ANY),
    Row("Fill, BroadcastTo", "BroadcastTo-scalar", "fill broadcast_to", ANY),
    Row("Cast, ConvertFp16ToFp32, ConvertFp32ToFp16", "Cast-to_int8", "cast", ANY),
    Row("Quantize", "Quantize-from_float32", "quantize", "Q"),
    Row("Dequantize", "Dequantize-to_float32", "dequantize", "Q"),
    Row("Lstm, UnidirectionalSequenceLstm", "Lstm-all_options", "layer", "F"),
    Row("QLstm, UnidirectionalSequenceLstm", "QLstm-all_options", "layer", "qint8"),
    Row("QuantizedLstm", "QuantizedLstm-plain", "layer", "quint8"),
    Row("GRU", "Gru-plain", "layer", "F"),
    Row("Layer normalization", "LayerNormalization-last_axis", "layer_normalization", "F"),
    Row("RMS normalization", "LayerNormalization-rms", "layer_normalization(rms=True)", "F"),
    Row("Group normalization", "GroupNormalization-groups", "group_normalization", "F"),
    Row("Attention", "Attention-masked", "attention", "F"),
    Row("Grouped-query attention", "GroupedQueryAttention-causal", "apply", "F"),
    Row("Rotary embedding", "RotaryEmbedding-halves", "apply", "F"),
    Row("Key-value cache update", "CacheUpdate-grows", "apply", "F"),
    Row("Block-quantized matmul", "BlockQuantizedMatMul-one_row", "apply", "F"),
    Row("Block-quantized gather", "BlockQuantizedGather-4_bits", "apply", "F"),
    Row("Block dequantization", "BlockDequantize-4_bits", "apply", "F"),
    Row("Select", "Select-broadcast", "select", ANY),
    Row("Gather elements", "GatherElements-inner_axis", "gather_elements", ANY),
    Row("Scatter", "ScatterNd-slices", "scatter_nd", ANY),
    Row("Scatter elements", "ScatterElements-inner_axis", "scatter_elements", ANY),
    Row("Cumulative sum", "CumulativeSum-reverse", "cumulative_sum", "F I"),
    Row("TopK", "TopK-last_axis", "layer", "F Q I", on_cl=False),
    Row("NonZero", "NonZero-rank_3", "layer", ANY, on_cl=False),
    Row("NonMaxSuppression", "NonMaxSuppression-corners", "layer", "F", on_cl=False),
    Row("Detection post-processing", "DetectionPostProcess-best_class", "layer", "F", on_cl=False),
    Row("FFT", "Fft-complex", "apply", "F", on_cl=False),
)


def answer(runtime: bc.Runtime, backend: str, row: Row) -> str:
    """The row's types that the backend takes, whole or decomposed, by group if it takes all."""
    words = []
    for word in row.types.split():
        types = GROUPS.get(word, (word,))
        taken = [type for type in types if _takes(runtime, backend, _case(row, type))]
        words += [word] if len(taken) == len(types) else taken
    return " ".join(words)


def table(runtime: bc.Runtime) -> str:
    lines = [("Name", "Class", "Builder", *(f"`{name}`" for name in BACKENDS))]
    lines.append(("---",) * len(lines[0]))
    for row in ROWS:
        methods = ", ".join(f"`{method}`" for method in row.builder.split())
        answers = (answer(runtime, backend, row) or "no" for backend in BACKENDS)
        cells = (text.replace(ANY, "any") for text in answers)
        lines.append((row.names, f"`{row.case.partition('-')[0]}`", methods, *cells))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def page(runtime: bc.Runtime) -> str:
    """The page, with its table up to date."""
    generated = re.compile(r"(?<=<!-- layer_table\.py -->\n\n).*?(?=\n<!-- end -->)", re.DOTALL)
    return generated.sub(lambda _: table(runtime), PAGE.read_text(encoding="utf-8"))


def _case(row: Row, type: str) -> Case:
    case = next(case for case in all_cases() if f"{case.layer}-{case.variant}" == row.case)
    return dataclasses.replace(case, type=type)


def _takes(runtime: bc.Runtime, backend: str, case: Case) -> bool:
    with runtime.select([backend]) as selection:
        try:
            bc.optimize(case.network(), selection, passes=False, late_failure="error")
        except bc.UnsupportedLayerError:
            return False
    return True


if __name__ == "__main__":
    with bc.Runtime() as runtime:
        PAGE.write_text(page(runtime), encoding="utf-8")
