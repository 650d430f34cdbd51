"""Recipes for the TFLite operators that move, index, select or generate elements."""

import math

import numpy as np

from tests.formats.tflite.building import const, given, out

from .tflite_draw import REALS, recipe

WIDTHS = ("int32", "int64")


@recipe("RESHAPE")
def reshape(d):
    target = [*d.random.permutation(shape := d.shape(1)).tolist()[1:], -1]
    if d.flag():
        return d.node([d.edgy(shape)], None, "Reshape", newShape=target)
    return d.node([d.edgy(shape), d.integers(target)])


@recipe("SQUEEZE")
def squeeze(d):
    axes = d.axes(rank := d.pick(1, 2, 3, 4), 0)
    shape = [1 if {axis, axis - rank} & {*axes} else d.size() for axis in range(rank)]
    return d.node([d.edgy(shape)], None, "Squeeze", squeezeDims=axes)


@recipe("EXPAND_DIMS")
def expand_dims(d):
    return d.node([d.edgy(shape := d.shape()), d.integers(d.axis(len(shape) + 1), WIDTHS)])


@recipe("TRANSPOSE")
def transpose(d):
    shape = d.shape(1, 5)
    return d.node([d.edgy(shape), d.integers(d.axes(len(shape), len(shape)))])


@recipe("REVERSE_V2")
def reverse(d):
    first = d.pick(*range(len(shape := d.shape(1))))
    return d.node([d.edgy(shape), d.integers(range(first, d.pick(first + 1, len(shape))))])


@recipe("SLICE")
def take_slice(d):
    shape = d.shape(1, 5)
    starts = [d.between(0, size - 1) for size in shape]
    sizes = [d.pick(-1, d.between(0, n - start)) for n, start in zip(shape, starts, strict=True)]
    width = [d.pick(*WIDTHS)]
    return d.node([d.edgy(shape), d.integers(starts, width), d.integers(sizes, width)])


@recipe("STRIDED_SLICE")
def strided_slice(d):
    if d.pick(False, False, True):
        return _slice_by_offsets(d)
    count = d.pick(*range(1, len(shape := d.shape(1)) + 1))
    masks = {f"{name}Mask": d.pick(0, *range(2**count)) * d.flag() for name in ("begin", "end")}
    begin, end = ([d.between(-7, 7) for _ in range(count)] for _ in range(2))
    strides, place = [d.pick(1, 1, 2, -1, -3) for _ in begin], d.pick(*range(count))
    if special := d.pick(None, None, "shrinkAxisMask", "newAxisMask", "ellipsisMask"):
        masks[special], strides[place] = 1 << place, 1
        begin[place] = d.between(-shape[place], shape[place] - 1)
    operands = [d.edgy(shape), *map(d.integers, (begin, end, strides))]
    return d.node(operands, None, "StridedSlice", **masks)


def _slice_by_offsets(d):
    """LiteRT sizes the output by `end` alone, which is sound only for constants in range."""
    shape = d.shape(1)
    mask, begin, end = d.pick(0, *range(2 ** len(shape))), [], []
    strides = [d.pick(1, 2, -1) for _ in shape]
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        begin.append(d.between(-size, size - 1))
        first = (0 if stride > 0 else size - 1) if mask >> axis & 1 else begin[-1] % size
        end.append(d.between(0, size - first) if stride > 0 else -d.between(0, first))
    operands = [d.edgy(shape), *map(const, (begin, end, strides))]
    return d.node(operands, None, "StridedSlice", offset=True, beginMask=mask)


@recipe("CONCATENATION")
def concatenation(d):
    axis = d.axis(len(shape := d.shape(1)))
    rescaled = d.quantized and d.dtype == np.uint8 and d.flag()
    parts, d.steps = [], int(rescaled)
    for _ in range(d.pick(1, 2, 4)):
        shape[axis] = d.size()
        parts.append(d.edgy(shape, scaling=d.scaling() if rescaled else None))
    return d.node(parts, None, "Concatenation", axis=axis)


@recipe("PACK")
def pack(d):
    shape, count = d.shape(0, 3), d.pick(1, 2, 3)
    parts = [d.edgy(shape) for _ in range(count)]
    return d.node(parts, None, "Pack", valuesCount=count, axis=d.axis(len(shape) + 1))


@recipe("UNPACK SPLIT SPLIT_V")
def split(d):
    axis, count = d.axis(len(shape := d.shape(1))), d.pick(1, 2, 3)
    outputs, sizes = [d.result() for _ in range(count)], [d.size() for _ in range(count)]
    shape[axis] = {"UNPACK": count, "SPLIT": count * sizes[0], "SPLIT_V": sum(sizes)}[d.name]
    if d.name == "UNPACK":
        return d.node([d.edgy(shape)], outputs, "Unpack", num=count, axis=axis)
    if d.name == "SPLIT":
        return d.node([d.integers(axis), d.edgy(shape)], outputs, "Split", numSplits=count)
    sizes[0] = d.pick(sizes[0], -1)
    operands = [d.edgy(shape), d.integers(sizes, WIDTHS), d.integers(axis)]
    return d.node(operands, outputs, "SplitV", numSplits=count)


@recipe("PAD PADV2 MIRROR_PAD")
def pad(d):
    shape = [size + 2 for size in d.shape(1)]
    operands = [d.edgy(shape), d.integers(d.values("i4", (len(shape), 2), 0, 2), WIDTHS)]
    if d.name == "MIRROR_PAD":
        return d.node(operands, None, "MirrorPad", mode=d.pick(0, 1))
    return d.node(operands + [d.tensor([1], constant=d.flag())] * (d.name == "PADV2"))


@recipe("TILE")
def tile(d):
    return d.node([d.edgy(shape := d.shape(1)), d.integers([d.size(3) for _ in shape], WIDTHS)])


@recipe("BROADCAST_TO")
def broadcast_to(d):
    return d.node([d.edgy(d.narrower(shape := d.shape(1))), d.integers(shape, WIDTHS)])


@recipe("BROADCAST_ARGS", WIDTHS)
def broadcast_shapes(d):
    shapes = d.narrower(shape := d.shape(1)), shape
    return d.node([d.integers(each, [d.dtype]) for each in shapes])


@recipe("FILL")
def fill(d):
    return d.node([d.integers(d.shape(1), WIDTHS), d.edgy([])])


@recipe("SHAPE RANK")
def shape_of(d):
    if d.name == "RANK":
        return d.node([d.edgy(d.shape())], out("int32"))
    name, code = d.pick(("int32", 2), ("int64", 4))
    return d.node([d.edgy(d.shape(1))], out(name), "Shape", outType=code)


@recipe("RANGE", ("float32", *WIDTHS))
def arithmetic_range(d):
    start, step = d.between(-9, 9), d.pick(1, 3, -1, -4)
    numbers = np.array([start, start + np.sign(step) * d.size(20), step])
    return d.node([given(n, d.dtype) for n in (numbers / 4 if d.dtype.kind == "f" else numbers)])


@recipe("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def depth_blocks(d):
    block, (batch, height, width, channels) = d.pick(1, 2, 3), (d.size(4) for _ in range(4))
    deep, wide = (block**2, 1) if d.name == "DEPTH_TO_SPACE" else (1, block)
    x = d.edgy((batch, height * wide, width * wide, channels * deep))
    return d.node([x], None, d.name.title().replace("_", ""), blockSize=block)


@recipe("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def batch_blocks(d):
    blocks = np.array([d.pick(1, 2, 3) for _ in range(d.pick(1, 2))])
    margins, sizes = d.values("i4", (len(blocks), 2), 0, 1), d.values("i4", len(blocks), 3, 5)
    shape = [2 * blocks.prod(), *sizes]
    if d.name == "SPACE_TO_BATCH_ND":
        shape = [2, *(sizes * blocks - margins.sum(1))]
    return d.node([d.edgy([*shape, d.size()]), d.integers(blocks), d.integers(margins)])


def _indices(d, shape, size, types=WIDTHS):
    return given(d.values(d.pick(*types), shape, 0, size - 1), constant=d.flag())


@recipe("GATHER")
def gather(d):
    axis = d.axis(len(shape := d.shape(1)))
    shared = d.pick(*range(axis % len(shape) + 1))
    indices = _indices(d, shape[:shared] + d.shape(0, 2), shape[axis], ("int16", *WIDTHS))
    return d.node([d.edgy(shape), indices], None, "Gather", axis=axis, batchDims=shared)


def _coordinates(d, shape, repeats=True):
    sizes = shape[: d.pick(*range(1, len(shape) + 1))]
    places = d.random.choice(math.prod(sizes), d.size(min(math.prod(sizes), 6)), repeats)
    return np.stack(np.unravel_index(places, sizes), -1)


@recipe("GATHER_ND")
def gather_nd(d):
    return d.node([d.edgy(shape := d.shape(1)), d.integers(_coordinates(d, shape), WIDTHS)])


@recipe("SCATTER_ND", ("float32", "int8", "uint8", "bool", *WIDTHS))
def scatter_nd(d):
    indices = _coordinates(d, shape := d.shape(1))
    updates = d.tensor([len(indices), *shape[indices.shape[1] :]])
    return d.node([d.integers(indices), updates, d.integers(shape)])


@recipe("SPARSE_TO_DENSE", ("float32", "int8", "uint8", *WIDTHS))
def sparse_to_dense(d):
    shape = d.shape(1)
    places = np.argwhere(d.values(bool, shape) | (np.indices(shape).sum(0) == 0))
    operands = [d.integers(places), d.integers(shape), d.edgy(d.pick([], [len(places)]))]
    return d.node([*operands, d.edgy([])], None, "SparseToDense")


@recipe("EMBEDDING_LOOKUP", REALS)
def embedding_lookup(d):
    table = d.tensor(shape := d.shape(2, 3), constant=True)
    return d.node([_indices(d, [d.size()], shape[0], ["int32"]), table])


@recipe(
    """SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM""",
    ("float32", "int32"),
)
def segments(d):
    x = d.tensor(shape := d.shape(1, 3))
    if d.name == "SEGMENT_SUM":
        return d.node([x, d.integers(np.cumsum([0, *d.values("i4", shape[0] - 1, 0, 1)]))])
    ids = d.values("i4", shape[: d.pick(1, len(shape))], -1, 3)
    return d.node([x, d.integers(ids), d.integers(d.between(4, 5))])


@recipe("ONE_HOT", ("float32", "int8", "uint8", "bool", *WIDTHS))
def one_hot(d):
    indices = given(d.values(d.pick(*WIDTHS), shape := d.shape(0, 3), -2, 7))
    operands = [indices, d.integers(d.size()), d.edgy([]), d.edgy([])]
    return d.node(operands, None, "OneHot", axis=d.pick(*range(-1, len(shape) + 1)))


@recipe("REVERSE_SEQUENCE")
def reverse_sequence(d):
    steps, batch = d.choices.permutation(len(shape := d.shape(2)))[:2].tolist()
    operands = [d.edgy(shape), _indices(d, [shape[batch]], shape[steps] + 1)]
    return d.node(operands, None, "ReverseSequence", seqDim=steps, batchDim=batch)


@recipe("DYNAMIC_UPDATE_SLICE")
def update_slice(d):
    starts = d.integers(d.values("i4", len(shape := d.shape(1)), -2, 7), WIDTHS)
    return d.node([d.edgy(shape), d.edgy([d.size(size) for size in shape]), starts])


@recipe("MATRIX_DIAG MATRIX_SET_DIAG", (*REALS, *WIDTHS))
def diagonal(d):
    shape = d.shape(2, 3)
    values = d.edgy([*shape[:-2], min(shape[-2:])])
    return d.node([values] if d.name == "MATRIX_DIAG" else [d.edgy(shape), values])


@recipe("TOPK_V2")
def top_k(d):
    x = d.edgy(shape := d.shape(1))
    return d.node([x, d.integers(d.size(shape[-1]))], [d.result(), out(d.pick("int32", "int16"))])


@recipe("WHERE", ("bool", "float32", "int8", "uint8", "uint32", *WIDTHS))
def where(d):
    return d.node([d.edgy(d.shape(1))], out("int64"))


@recipe("UNIQUE")
def unique(d):
    name, code = d.pick(("int32", 2), ("int64", 4))
    return d.node([d.edgy([d.size(30)])], [d.result(), out(name)], "Unique", idxOutType=code)


@recipe("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", ["float32"])
def non_max_suppression(d):
    count, limits = d.size(30), (const(d.pick(0.1, 0.5)), const(d.pick(0.0, 0.4)))
    operands = [d.tensor((count, 4), 0, 1), d.tensor([count], 0, 1), const(d.size(9)), *limits]
    if d.name.endswith("4"):
        return d.node(operands, [out("int32"), out("int32")])
    return d.node([*operands, const(d.pick(0.0, 0.4))], [out("int32"), out(), out("int32")])
