"""Recipes for the ONNX operators that move, index, select or generate elements."""

import math

import numpy as np
from onnx import helper, numpy_helper

from .draw import is_float
from .onnx_draw import code, recipe

FAR = np.iinfo(np.int64)


def _data(d, shape):
    return d.extreme(d.type(), shape)


def _indices(d, index, shape, size):
    return d.tensor(index, shape, -size * (d.opset >= 11), size - 1)


@recipe("Reshape")
def reshape(d):
    shape = d.shape(1, empty=True)
    target = [int(size) for size in d.random.permutation(shape)] + [1] * d.pick(0, 1)
    zeros = d.pick(None, 0, 1) if d.opset >= 14 else None
    if not zeros and d.flag():
        target = [0, math.prod(shape[1:])]
    if d.flag() and 0 not in shape:
        target[-1] = -1
    return d.node(_data(d, shape), shape=target, allowzero=zeros)


@recipe("Flatten")
def flatten(d):
    rank = len(shape := d.shape(1, empty=True))
    return d.node(_data(d, shape), axis=d.maybe(d.pick(*range(-rank * (d.opset >= 11), rank + 1))))


@recipe("Squeeze Unsqueeze")
def squeeze(d):
    axes = d.axes(rank := d.pick(1, 2, 3, 4))
    axes = [axis if d.opset >= 11 else axis % rank for axis in axes]
    shape = [1 if {axis, axis - rank} & {*axes} else d.size() for axis in range(rank)]
    if d.name == "Squeeze":
        return d.node(_data(d, shape), axes=d.maybe(axes))
    return d.node(np.squeeze(_data(d, shape), tuple(axes)), axes=axes)


@recipe("Transpose")
def transpose(d):
    shape = d.shape(0, 6, empty=True)
    return d.node(_data(d, shape), perm=d.maybe(d.choices.permutation(len(shape)).tolist()))


@recipe("Shape")
def shape_of(d):
    ends = {name: d.maybe(d.between(-6, 6)) for name in ("start", "end")}
    return d.node(_data(d, d.shape(empty=True)), **ends)


@recipe("Expand")
def expand(d):
    return d.node(_data(d, d.narrower(shape := d.shape(empty=True))), shape=d.narrower(shape))


@recipe("Tile")
def tile(d):
    return d.node(_data(d, shape := d.shape(1)), repeats=[d.between(0, 3) for _ in shape])


@recipe("Concat")
def concat(d):
    axis = d.axis(len(shape := d.shape(1))) % len(shape)
    shapes = ([*shape[:axis], d.between(0, 5), *shape[axis + 1 :]] for _ in range(d.pick(1, 2, 4)))
    return d.node(*(_data(d, each) for each in shapes), axis=axis - len(shape) * d.flag())


@recipe("Split")
def split(d):
    axis, count = d.axis(len(shape := d.shape(1))), d.pick(1, 2, 3)
    sizes = d.maybe([d.between(0, 4) for _ in range(count)])
    shape[axis] = sum(sizes) if sizes else count * d.between(3, 5) - d.flag() * (d.opset >= 18)
    options = {"split": sizes, "num_outputs": None if sizes else count}
    return d.node(_data(d, shape), axis=axis, outputs=count, **options)


@recipe("Slice")
def take_slice(d):
    rank = len(shape := d.shape(1, empty=True))
    axes = d.maybe([axis if d.opset >= 11 else axis % rank for axis in d.axes(rank)])
    far = np.iinfo(d.type(1)) if d.opset >= 10 else FAR

    def bounds():
        return [d.pick(far.min, far.max, *[d.between(-7, 7)] * 4) for _ in axes or shape]

    steps = d.maybe([d.pick(1, 2, 3, -1, -2) for _ in axes or shape])
    starts, ends = bounds(), bounds()
    d.departs(
        steps and any(end == far.max and step < 0 for end, step in zip(ends, steps, strict=True))
    )
    return d.node(_data(d, shape), starts=starts, ends=ends, axes=axes, steps=steps)


@recipe("Pad")
def pad(d):
    shape = [size + 3 for size in d.shape(1)]
    mode = d.pick(None, "constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    axes = d.maybe(d.axes(len(shape))) if d.opset >= 18 else None
    axes = axes and np.array(axes)  # ONNX Runtime rejects int32.
    pads = [d.between(*d.pick((0, 3), (-1, 1))) for _ in [*(shape if axes is None else axes)] * 2]
    value = d.maybe(d.extreme(d.type(), (), nan=False))
    return d.node(
        _data(d, shape), pads=pads, mode=mode, axes=axes, value=value, constant_value=value
    )


@recipe("CenterCropPad")
def center_crop_pad(d):
    axes = d.maybe(d.axes(len(shape := d.shape(1))))
    d.departs(d.type(1) == np.int32)  # It runs the function body, which fails on that type.
    return d.node(_data(d, shape), shape=[d.size(9) for _ in axes or shape], axes=axes)


@recipe("DepthToSpace SpaceToDepth")
def blocks(d):
    block, (batch, channels, height, width) = d.pick(1, 2, 3), d.shape(4, 4)
    deep, wide = (block**2, 1) if d.name == "DepthToSpace" else (1, block)
    x = _data(d, (batch, channels * deep, height * wide, width * wide))
    return d.node(x, blocksize=block, mode=d.pick(None, "DCR", "CRD"))


@recipe("Trilu")
def triangle(d):
    return d.node(_data(d, d.shape(2, empty=True)), k=d.maybe(d.between(-7, 7)))


@recipe("ReverseSequence")
def reverse_sequence(d):
    shape, batch = d.shape(2), d.pick(0, 1)
    lengths = d.tensor(1, [shape[batch]], 1, shape[1 - batch])
    return d.node(_data(d, shape), lengths, batch_axis=batch, time_axis=1 - batch)


@recipe("Gather")
def gather(d):
    axis = d.axis(len(shape := d.shape(1)))
    return d.node(_data(d, shape), _indices(d, 1, d.shape(0, 2, True), shape[axis]), axis=axis)


@recipe("GatherElements Scatter ScatterElements")
def elements(d):
    axis = d.axis(len(shape := d.shape(1)))
    part = [d.size(size) for size in shape]
    indices = _indices(d, 1, part, shape[axis])
    if d.name == "GatherElements":
        return d.node(_data(d, shape), indices, axis=axis)
    if not (reduction := _reduction(d)):  # Of two updates to one place, either may win.
        indices = np.argsort(d.random.random(part), axis).astype(indices.dtype)
    x, updates = d.tensor(0, shape, -2, 2), d.tensor(2, part, -2, 2)
    return d.node(x, indices, updates, axis=axis, reduction=reduction)


def _reduction(d):
    return d.pick(None, *["add", "mul"] * (d.opset >= 16), *["max", "min"] * (d.opset >= 18))


@recipe("GatherND")
def gather_nd(d):
    shape = d.shape(1)
    shared = d.pick(*range(len(shape))) if d.opset >= 12 else 0
    sizes = shape[shared:][: d.pick(*range(1, len(shape) - shared + 1))]
    rows = shape[:shared] + d.shape(0, 2)
    indices = np.stack([_indices(d, 1, rows, size) for size in sizes], -1)
    return d.node(_data(d, shape), indices, batch_dims=shared)


@recipe("ScatterND")
def scatter_nd(d):
    shape, reduction = d.shape(1), _reduction(d)
    sizes = shape[: d.pick(*range(1, len(shape) + 1))]
    places = d.random.choice(math.prod(sizes), d.size(min(math.prod(sizes), 6)), bool(reduction))
    indices = np.stack(np.unravel_index(places, sizes), -1) - np.array(sizes) * d.flag()
    updates = d.tensor(2, [len(places), *shape[len(sizes) :]], -2, 2)
    return d.node(d.tensor(0, shape, -2, 2), indices, updates, reduction=reduction)


@recipe("TensorScatter")
def tensor_scatter(d):
    shape, mode = d.shape(3), d.pick(None, "linear", "circular")
    axis, part = d.axis(len(shape), 1), list(shape)
    part[axis] = d.size(shape[axis])
    last = 2 * shape[axis] if mode == "circular" else shape[axis] - part[axis]
    starts = d.maybe(d.tensor(2, shape[:1], 0, last))
    return d.node(_data(d, shape), _data(d, part), starts, axis=axis, mode=mode)


@recipe("OneHot")
def one_hot(d):
    depth, shape = d.size(), d.shape(1, 3)
    indices = d.values("i8", shape, -8 * (d.opset >= 11 and d.type(0).kind != "u"), 8)
    inputs = indices.astype(d.type(0)), np.array(depth, d.type(1)), d.tensor(2, [2])
    return d.node(*inputs, axis=d.maybe(d.axis(len(shape) + 1)))


@recipe("Compress")
def compress(d):
    axis = d.maybe(d.axis(len(shape := d.shape(1))))
    count = math.prod(shape) if axis is None else shape[axis]
    return d.node(_data(d, shape), d.tensor(1, [d.size(count)]), axis=axis)


@recipe("NonZero")
def non_zero(d):
    return d.node(_data(d, d.shape(1, empty=True)))


@recipe("TopK")
def top_k(d):
    axis = d.axis(len(shape := d.shape(1)))
    count = d.size(shape[axis])
    return d.node(d.extreme(d.type(), shape, nan=False), K=[count], k=count, axis=axis, outputs=2)


@recipe("Unique")
def unique(d):
    x = d.values("i4", shape := d.shape(1, 3), 0, 2).astype(d.type())
    options = {"axis": d.maybe(d.axis(len(shape))), "sorted": d.pick(None, 0, 1)}
    return d.node(x, outputs=d.pick(1, 2, 3, 4), **options)


@recipe("NonMaxSuppression")
def non_max_suppression(d):
    batch, count = d.size(2), d.size(20)
    boxes, scores = d.tensor(0, (batch, count, 4), 0, 3), d.tensor(1, (batch, d.size(3), count))
    limits = np.array([d.between(0, 9)]), d.tensor(3, [1], 0, 1), d.tensor(4, [1])
    return d.node(boxes, scores, *map(d.maybe, limits))


@recipe("Range")
def arithmetic_range(d):
    start, limit, step = (d.between(-40, 40), d.between(-40, 40), d.pick(1, 3, 7, -1, -4))
    scale = 0.25 if is_float(d.type()) else d.pick(1, np.iinfo(d.type()).max // 100)
    return d.node(*(np.array(n * scale, d.type()) for n in (start, limit, step)))


@recipe("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.extreme(d.type(0, output=True), [1]))
    return d.node(np.array(d.shape(empty=True), np.int64), value=d.maybe(value))


@recipe("EyeLike")
def eye_like(d):
    dtype = d.maybe(code(d.type(0, output=True)))
    return d.node(_data(d, d.shape(2, 2)), k=d.maybe(d.between(-7, 7)), dtype=dtype)


@recipe("Pack Unpack")
def packing(d):
    axis, bits = d.axis(len(shape := d.shape(1, 3))), d.pick(*range(1, 9))
    if d.name == "Pack":
        codes = d.tensor(0, shape, 0, 2**bits - 1)
        return d.node(codes, bits=bits, axis=axis, output_type=code(d.type(0, output=True)))
    count, shape[axis] = shape[axis], -(-shape[axis] * bits // (8 * d.type().itemsize))
    return d.node(d.anywhere(d.type(), shape), np.array(count), bits=bits, axis=axis)


def _body(nodes, inputs, outputs):
    declared = (
        [helper.make_tensor_value_info(name, code(x.dtype), x.shape) for name, x in side.items()]
        for side in (inputs, outputs)
    )
    return helper.make_graph([helper.make_node(*node) for node in nodes], "body", *declared)


@recipe("If Loop Scan")
def control_flow(d):
    x = d.values(d.pick("f4", "f8", "i4", "i8"), d.shape(0, 2))
    steps = [("Add", ["a", "b"], ["sum"]), ("Neg", ["a"], ["seen"])]
    if d.name == "If":
        branches = {
            f"{side}_branch": _body([(operator, ["x"], [side])], {}, {side: x})
            for side, operator in (("then", "Abs"), ("else", "Neg"))
        }
        node = helper.make_node("If", ["flag"], ["y"], **branches)
        return d.graph([node], {"x": x, "flag": d.tensor(0, d.pick((), [1]))}, ["y"])
    if d.name == "Loop":
        trip, yes = np.array(0), np.array(True)
        steps.append(("Identity", ["going"], ["again"]))
        body = _body(steps, {"i": trip, "going": yes, "a": x}, {"again": yes, "sum": x, "seen": x})
        arrays = {"b": x, "trips": np.array(d.size()), "flag": d.maybe(yes)}
        inputs = ["trips", "" if arrays["flag"] is None else "flag", "b"]
        return d.graph([helper.make_node("Loop", inputs, ["y", "z"], body=body)], arrays, "yz")
    if d.opset < 9:
        return None
    axis, options = d.pick(*range(x.ndim + 1)), {"num_scan_inputs": 1}
    rows = np.stack([d.values(x.dtype, x.shape) for _ in range(d.size())], axis)
    options |= {"scan_input_axes": [axis], "scan_output_axes": [d.pick(*range(x.ndim + 1))]}
    options |= {f"scan_{side}_directions": [d.pick(0, 1)] for side in ("input", "output")}
    body = _body(steps, {"a": x, "b": x}, {"sum": x, "seen": x})
    return d.node(x, rows, outputs=2, body=body, **options)


@recipe(
    """SplitToSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength ConcatFromSequence"""
)
def sequences(d):
    """A sequence is made, changed and read again, since it cannot be a model's output."""
    d.opset, axis = max(d.opset, 13), d.axis(len(shape := d.shape(1)))
    x = d.extreme(d.pick("f4", "f8", "f2", "i4", "i8"), shape)
    arrays, count = {"x": x, "at": np.array(d.pick(0, -1), d.pick("i4", "i8"))}, d.pick(1, 2)
    make = helper.make_node
    if d.name == "SplitToSequence":
        arrays["sizes"] = d.pick(None, np.array(count), np.array([0, shape[axis]]))
        sizes = ["sizes"] * (arrays["sizes"] is not None)
        nodes = [
            make(d.name, ["x", *sizes], ["s"], axis=axis, keepdims=int(sizes != [] or d.flag()))
        ]
    elif d.name == "SequenceEmpty":
        nodes = [make(d.name, [], ["e"], dtype=code(x.dtype)), make("SequenceInsert", "ex", "s")]
    else:
        arrays["other"] = d.extreme(x.dtype, shape)
        nodes = [make("SequenceConstruct", ["x", *["other"] * count], "s")]
    if d.name in ("SequenceErase", "SequenceInsert"):
        inputs = ["s", *["x"] * (d.name == "SequenceInsert"), *["at"] * d.flag()]
        nodes.append(make(d.name, inputs, "t"))
    last = nodes[-1].output[0]
    nodes += [make("SequenceAt", [last, "at"], "y"), make("SequenceLength", [last], "n")]
    if d.name != "SplitToSequence":
        nodes.append(make("ConcatFromSequence", [last], "z", axis=axis, new_axis=d.pick(0, 1)))
    return d.graph(nodes, arrays, "yn" if d.name == "SplitToSequence" else "ynz")
