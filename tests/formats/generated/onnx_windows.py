"""Recipes for ONNX's convolutions, pooling, resampling and signal operators."""

import math

import numpy as np

from .onnx_draw import MS, code, recipe


def window(d, dilated=True, count=None):
    """Spatial sizes, and the attributes of a window that fits them."""
    count = count or d.pick(1, 2, 2, 2, 3)
    kernel = [d.pick(1, 2, 3) for _ in range(count)]
    automatic = d.pick(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    automatic = automatic if d.has("auto_pad") else None
    dilated = dilated and d.has("dilations") and automatic in (None, "VALID")
    return [d.between(5, 9) for _ in kernel], {
        "kernel_shape": kernel,
        "auto_pad": automatic,
        "strides": d.maybe([d.pick(1, 2, 3) for _ in kernel]),
        "dilations": d.maybe([d.pick(1, 2) for _ in kernel]) if dilated else None,
        "pads": None if automatic else d.maybe([d.between(0, n - 1) for n in kernel * 2]),
    }


def convolution_shapes(d):
    """The shapes of the data and the weights, and the attributes."""
    (sizes, options), groups = window(d), d.pick(1, 1, 2, 3)
    each = d.pick(1, d.size(5))
    weights = [groups * d.pick(1, d.size(5)), each, *options["kernel_shape"]]
    options |= {"group": groups, "kernel_shape": d.maybe(options["kernel_shape"])}
    return [d.size(2), groups * each, *sizes], weights, options


@recipe("Conv")
@recipe("FusedConv", MS)
def convolution(d):
    x, weights, options = convolution_shapes(d)
    activations = {"Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.25]}
    activations |= {"Clip": [-1.0, 2.0], "HardSigmoid": [0.25, 0.5]}
    options["activation"], options["activation_params"] = d.pick(*activations.items())
    bias, d.unit = d.maybe(d.tensor(2, weights[:1])), 3
    return d.node(d.tensor(0, x), d.tensor(1, weights, -1, 1), bias, **options)


@recipe("ConvTranspose")
def transposed_convolution(d):
    (sizes, options), groups, each = window(d), d.pick(1, 2), d.size(3)
    strides, channels = options["strides"] or [1] * len(sizes), groups * d.size(3)
    if d.flag():
        options["output_padding"] = [d.between(0, stride - 1) for stride in strides]
    elif d.flag():
        spans = zip(options["kernel_shape"], options["dilations"] or [1] * len(sizes), strict=True)
        options["pads"], options["output_shape"] = (
            None,
            [
                (size - 1) * stride + (taps - 1) * gap + 1 - d.between(0, 2)
                for size, stride, (taps, gap) in zip(sizes, strides, spans, strict=True)
            ],
        )
    same = (options["auto_pad"] or "").startswith("SAME")
    if same and any(np.less(options["kernel_shape"], strides)):
        return None  # ONNX Runtime departs, and the standard leaves open where the gaps go.
    weights = d.tensor(1, [channels, each, *options["kernel_shape"]], -1, 1)
    x, bias = d.tensor(0, [d.size(2), channels, *sizes]), d.maybe(d.tensor(2, [groups * each]))
    return d.node(x, weights, bias, group=groups, **options)


def _places(sizes, options):
    ones, count = [1] * len(sizes), len(sizes)
    pads, strides = options["pads"] or [0] * 2 * count, options["strides"] or ones
    spans = (np.array(options["kernel_shape"]) - 1) * (options["dilations"] or ones) + 1
    return ((np.array(sizes) + pads[:count] + pads[count:] - spans) // strides + 1).tolist()


@recipe("DeformConv")
def deformable_convolution(d):
    (sizes, options), groups, shared = window(d, count=2), d.pick(1, 2), d.pick(1, 2)
    taps, places = shared * math.prod(options["kernel_shape"]), _places(sizes, options)
    x = d.tensor(0, [1, 4, *sizes])
    weights = d.tensor(1, [2, 4 // groups, *options["kernel_shape"]], -1, 1)
    rest = d.maybe(d.tensor(3, [2])), d.maybe(d.tensor(4, [1, taps, *places], 0, 1))
    offsets, d.unit = d.tensor(2, [1, 2 * taps, *places]), 3
    return d.node(x, weights, offsets, *rest, group=groups, offset_group=shared, **options)


@recipe("CausalConvWithState")
def causal_convolution(d):
    (batch, channels, length), taps, gap = d.shape(3, 3), d.size(4), d.pick(1, 2)
    past = d.tensor(3, (batch, channels, (taps - 1) * (gap if d.has("dilation") else 1)))
    inputs = d.tensor(0, (batch, channels, length)), d.tensor(1, (channels, 1, taps), -1, 1)
    options = {"dilation": gap, "activation": d.pick(None, "silu", "swish", "none")}
    return d.node(*inputs, d.maybe(d.tensor(2, [channels])), d.maybe(past), outputs=2, **options)


@recipe("Col2Im")
def columns_to_image(d):
    sizes, options = window(d, count=d.pick(2, 3))
    shape = d.size(2), d.size(3) * math.prod(options["kernel_shape"])
    x, d.unit = d.tensor(0, [*shape, math.prod(_places(sizes, options))]), 3
    d.departs(len(sizes) == 3 and options["dilations"])
    return d.node(x, image_shape=sizes, block_shape=options["kernel_shape"], **options)


@recipe("AveragePool LpPool MaxPool")
def pooling(d):
    sizes, options = window(d)
    x = d.tensor(0, [d.size(2), d.size(), *sizes], *d.pick((-3, 3), (-300, 300)))
    d.unit = float(np.abs(x.astype(float)).max())
    return d.node(x, p=d.pick(None, 1, 2, 3), outputs=d.pick(1, 2), **options)


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pooling(d):
    return d.node(d.tensor(0, d.shape(3, 5), *d.pick((-3, 3), (0, 300))), p=d.pick(None, 1, 2, 3))


@recipe("MaxUnpool")
def unpooling(d):
    shape = d.shape(3, 4)
    kernel = [d.pick(1, 2, 3) for _ in shape[2:]]
    places = d.random.choice(math.prod(shape + kernel), shape, replace=False)
    return d.node(d.tensor(0, shape), places, kernel_shape=kernel, strides=kernel)


@recipe("Resize Upsample")
def resize(d):
    shape = [d.size(2), d.size(3), d.between(2, 8), d.between(2, 8)]
    mode = d.pick(None, "nearest", "linear", *["cubic"] * (d.opset >= 11))
    mode = mode if d.type().kind in "fV" else "nearest"
    factors = (1.0, 1.5, 2.0, 3.0, 1.75) + (0.5, 0.75) * (d.name == "Resize")
    scales, x = [1.0, 1.0, d.pick(*factors), d.pick(*factors)], d.tensor(0, shape)
    if d.opset < 11:
        return d.node(x, scales=scales, mode=mode)
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transformations += ["tf_crop_and_resize", *["half_pixel_symmetric"] * (d.opset >= 19)]
    options = {
        "mode": mode,
        "coordinate_transformation_mode": (transformation := d.pick(None, *transformations)),
        "nearest_mode": d.pick(None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": d.pick(None, -0.5),
        "exclude_outside": d.pick(0, 1) if mode == "cubic" else None,
        "antialias": d.pick(0, 1) if mode in ("linear", "cubic") else None,
        "extrapolation_value": d.maybe(2.0),
    }
    first = 2 if d.opset >= 18 and d.flag() else 0
    options["axes"] = d.pick([2, 3], [3, 2], [-2, -1]) if first else None
    empty = np.zeros(0, np.float32) if d.opset < 13 else None
    region = np.array([[0, 0, 0.125, 0.25], [1, 1, 0.875, 1.25]], np.float32)[:, first:].ravel()
    region = region if transformation == "tf_crop_and_resize" else empty
    if d.flag() and transformation != "tf_crop_and_resize":
        return d.node(x, region, np.array(scales[first:], np.float32), **options)
    policy = d.pick(None, "not_larger", "not_smaller") if first else None
    d.departs(policy and options["axes"][0] < 0)
    d.departs(transformation == "tf_crop_and_resize" and mode == "cubic")
    sizes = np.array([*shape[:2], d.size(12), d.size(12)][first:])
    d.departs(transformation == "tf_crop_and_resize" and any(sizes[-2:] == shape[2:]))
    return d.node(x, region, empty, sizes, keep_aspect_ratio_policy=policy, **options)


@recipe("GridSample")
def grid_sample(d):
    count = d.pick(2, 2, 3) if d.opset >= 20 else 2
    modes = ("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")
    x = d.values(d.type(0, among=lambda t: t.kind in "fV"), [2, d.size(3), *d.shape(count, count)])
    grid = d.tensor(1, [2, *d.shape(count, count), count], -1.5, 1.5)
    mode, d.unit = d.pick(None, "nearest", *modes[: 4 - count]), 10
    return d.node(x, grid, mode=mode, padding_mode=d.pick(None, "zeros", "border", "reflection"))


@recipe("AffineGrid")
def affine_grid(d):
    count, d.unit = d.pick(2, 3), 3
    size = [2, 1, *(d.between(2, 6) for _ in range(count))]
    return d.node(d.tensor(0, (2, count, count + 1)), size=size)


@recipe("RoiAlign")
def roi_align(d):
    count, d.unit = d.size(4), 3
    corners = d.values("f4", (count, 2), -1, 5)
    boxes = np.hstack([corners, corners + d.values("f4", (count, 2), 0.2, 6)]).astype(d.type())
    options = {
        "mode": d.pick(None, "avg", "max"),
        "coordinate_transformation_mode": d.pick(None, "half_pixel", "output_half_pixel"),
        "sampling_ratio": d.pick(None, 1, 2),
        "spatial_scale": d.maybe(0.5),
        "output_height": d.maybe(d.size(3)),
        "output_width": d.maybe(d.size(3)),
    }
    return d.node(d.tensor(0, (2, 3, 7, 6)), boxes, d.tensor(2, [count], 0, 1), **options)


@recipe("DFT")
def fourier_transform(d):
    shape, inverse = [*d.shape(2, 3), d.pick(1, 2)], d.pick(0, 1)
    axis, d.unit = d.maybe(d.pick(*range(1, len(shape) - 1), -2)), 30
    onesided = d.pick(0, 1) if shape[-1] == 1 and not inverse else 0
    options = {"dft_length": d.maybe(d.between(2, 12)), "inverse": inverse, "onesided": onesided}
    return d.node(d.tensor(0, shape), axis=axis, **options)


@recipe("STFT")
def short_time_transform(d):
    length, parts, d.unit = d.between(2, 12), d.pick(1, 2), 30
    signal = d.tensor(0, (d.size(2), d.between(12, 40), parts))
    frame = {"frame_step": d.size(5), "frame_length": length}
    onesided = d.pick(0, 1) if parts == 1 else 0
    return d.node(signal, window=d.maybe(d.tensor(2, [length], 0, 1)), onesided=onesided, **frame)


@recipe("BlackmanWindow HammingWindow HannWindow")
def window_function(d):
    dtype = d.type(0, output=True, among=lambda dtype: dtype.kind == "f")
    return d.node(size=d.between(2, 40), output_datatype=d.maybe(code(dtype)))


@recipe("MelWeightMatrix")
def mel_weights(d):
    sizes = d.between(2, 12), d.pick(32, 64, 256), d.pick(8000, 16000)
    edges = np.array(d.between(0, 200), "f4"), np.array(d.between(2000, 3900), "f4")
    return d.node(*(np.array(size, d.type()) for size in sizes), *edges)
