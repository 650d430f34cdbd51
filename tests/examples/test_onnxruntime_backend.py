import numpy as np
import onnxruntime
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, assert_backends_agree, check_agreement, conform


def test_the_quick_cases_conform(outside):
    report = conform(outside, quick=True, isolate=False)
    assert report.passed, str(report)
    assert {"Convolution", "MatMul", "Pooling", "Binary"} <= {
        result.layer for result in report.results if result.status == "passed"
    }


@pytest.mark.parametrize("name", ["derived_mobilenet_v2_f32.onnx", "tiny_resnet8_f32.tflite"])
def test_it_runs_nearly_all_of_a_model(models, outside, name):
    assert_backends_agree(models / name, backends=[outside], min_share=0.99)


def test_a_partition_is_one_layer_and_is_compiled_once(models, outside):
    path, x = models / "mnist_f32.onnx", np.ones((1, 1, 28, 28), np.float32)
    with bc.Runtime() as runtime:
        (partition,) = bc.optimize(bc.read(path), runtime.select([outside])).partitions
        assert [task.layer.type for task in partition.tasks] == ["Precompiled"]
    with bc.load(path, [outside]) as first, bc.load(path, [outside]) as second:
        assert (first.cache_report.compiled, first.cache_report.from_disk) == (1, 0)
        assert (second.cache_report.compiled, second.cache_report.from_disk) == (0, 1)
        np.testing.assert_equal(first.run({"Input3": x}), second.run({"Input3": x}))


def test_other_weights_are_not_served_from_the_cache(outside):
    for factor in (2, 3):
        net = bc.Network()
        net.output("y", net.multiply(net.input("x", (100,)), np.full(100, factor)))
        with bc.load(net, [outside]) as model:
            assert model.run({"x": np.ones(100, np.float32)})["y"].tolist() == [factor] * 100


@pytest.mark.parametrize(
    "name",
    ["mnist_f32.onnx", pytest.param("derived_mobilenet_v2_f32.onnx", marks=pytest.mark.long)],
)
def test_a_model_runs_across_cl_the_outside_backend_and_ref(models, runtime, outside, name):
    exclude = {"cl": ["Pooling", "Binary", "Activation"], "onnxruntime": ["Pooling"]}
    with bc.load(models / name, ["cl", outside, "ref"], runtime=runtime, exclude=exclude) as model:
        ((key, spec),) = model.inputs.items()
        inputs = {
            key: np.random.default_rng(0).uniform(-1, 1, spec.sample().shape).astype(spec.dtype)
        }
        (actual,) = model.run(inputs).values()
        assert {row.backend for row in model.placement} == {"cl", "onnxruntime", "ref"}
    (expected,) = onnxruntime.InferenceSession(models / name).run(None, inputs)
    assert check_agreement(actual, expected, Tolerance(relative=1e-4))
