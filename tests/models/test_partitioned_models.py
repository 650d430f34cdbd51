"""A model gives the same results however its layers are divided among backends."""

import functools
import random
from pathlib import Path

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement
from backend_core.testing.locating import load_plugin

TINY = load_plugin(str(Path(__file__).parents[2] / "examples/tiny_backend.py"))
LARGER = [
    "derived_mobilenet_v2_f32.onnx",
    "mobilenet_v1_025_224_f32.tflite",
    "tiny_resnet8_f32.tflite",
    "super_resolution_f32.onnx",
    "ultraface_rfb320_f32.onnx",
]
each_model = pytest.mark.parametrize(
    "name", ["mnist_f32.onnx", *(pytest.param(name, marks=pytest.mark.long) for name in LARGER)]
)


@functools.cache
def on_ref(path):
    """Inputs, their outputs, and the names of the file's nodes that do work."""
    generator = np.random.default_rng(0)
    with bc.load(path, ["ref"]) as model:
        inputs = {
            name: generator.uniform(-1, 1, spec.sample().shape).astype(spec.dtype)
            for name, spec in model.inputs.items()
        }
        outputs = model.run(inputs)
        return inputs, outputs, sorted({node for row in model.placement for node in row.origins})


def placement_of_a_right_run(path, backends, **keywords):
    inputs, expected, _ = on_ref(path)
    with bc.load(path, backends, late_failure="error", **keywords) as model:
        for name, actual in model.run(inputs).items():
            verdict = check_agreement(actual, expected[name], Tolerance(relative=1e-4))
            assert verdict, f"{name}: {verdict}"
        return model.placement


@each_model
def test_the_tiny_backend_takes_some_layers_beside_cl(models, runtime, name):
    rows = placement_of_a_right_run(models / name, [TINY, "cl"], runtime=runtime)
    assert {row.backend for row in rows} == {"tiny", "cl"}


@each_model
@pytest.mark.parametrize(("seed", "share"), [(0, 0.2), (1, 0.5), (2, 0.8)])
def test_random_layers_kept_off_cl(models, runtime, name, seed, share):
    nodes = on_ref(models / name)[2]
    off = set(random.Random(seed).sample(nodes, round(share * len(nodes))))
    keywords = {"runtime": runtime, "exclude": {"cl": sorted(off)}}
    rows = placement_of_a_right_run(models / name, ["cl", TINY, "ref"], **keywords)
    on_cl = {node for row in rows if row.backend == "cl" for node in row.origins}
    assert on_cl
    assert on_cl.isdisjoint(off)
    assert any(row.backend != "cl" for row in rows)
