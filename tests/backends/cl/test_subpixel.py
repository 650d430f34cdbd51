"""Strided transposed convolutions, which `cl` runs as ordinary ones, against ONNX Runtime."""

import numpy as np
import pytest

import backend_core as bc
from tests.formats.onnx.building import by_onnxruntime, fixed, noise, single


@pytest.mark.parametrize(
    ("sizes", "window", "attributes"),
    [
        ((9,), (16,), {"strides": [8], "pads": [4, 4]}),
        ((5, 3), (4, 3), {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 1]}),
        ((2, 3, 2), (2, 3, 4), {"strides": [2, 1, 2]}),
    ],
)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_phases_are_interleaved(sizes, window, attributes, layout, runtime):
    x, weights, bias = noise(2, 5, *sizes), noise(5, 3, *window), noise(3)
    model, feeds = single("ConvTranspose", x, fixed(weights), fixed(bias), **attributes)
    (expected,) = by_onnxruntime(model, feeds).values()
    if layout == "channels_last":
        x, expected = (np.moveaxis(array, 1, -1) for array in (x, expected))
    (layer,) = bc.read(model).layers
    net = bc.Network()
    operands = net.input("x", x.shape), net.constant(weights), net.constant(bias)
    net.output("y", net.apply(layer.descriptor.changed(layout=layout), *operands))
    with bc.load(net, ["cl"], runtime=runtime, late_failure="error") as loaded:
        np.testing.assert_allclose(loaded.run({"x": x})["y"], expected, 1e-5, 1e-5, strict=True)
