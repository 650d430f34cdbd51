import threading

import numpy as np
import pytest
from PIL import Image

import backend_core as bc
from backend_core.testing import assert_backends_agree, conform


def test_it_conforms(simulated):
    report = conform(simulated, cases="*-qint8", isolate=False)
    assert report.passed, str(report)
    assert report.table["Convolution"]["qint8"]["passed"]


def test_mobilenet_v2_takes_one_upload_and_one_download(models, simulated):
    path = models / "mobilenet_v2_int8.tflite"
    cat = np.asarray(Image.open(models / "chelsea.png").convert("RGB").resize((224, 224)))[None]
    with bc.Runtime() as runtime:
        with runtime.select([simulated, "ref"]) as selection:
            device = next(iter(selection)).context
            loaded = runtime.load(bc.optimize(bc.read(path), selection))
            device.commands.clear()
            inputs = dict.fromkeys(loaded.inputs, cat)
            (scores,) = loaded.run(inputs).values()
            assert device.commands == {"upload": 1, "launch": 1, "download": 1}
        assert device.used == 0
    assert (models / "imagenet_labels.txt").read_text().splitlines()[
        scores.argmax()
    ] == "Egyptian cat"
    assert_backends_agree(path, inputs, [simulated], min_share=0.999)


def dense(size):
    net, unit = bc.Network(), bc.Quantization(1)
    weights = net.constant(np.eye(size), np.int8, unit)
    net.output("y", net.matmul(net.input("x", (1, size), np.int8, unit), weights))
    return net


def test_what_does_not_fit_goes_to_the_next_backend_with_the_reason(simulated, caplog):
    options = {"simulated": {"memory_mib": 1}}
    with bc.load(dense(1100), [simulated, "ref"], options) as model:
        (row,) = model.placement
    assert row.backend == "ref"
    assert "the device has 1,048,576" in row.refusals[0].reason
    assert "the device has" in caplog.text


def test_the_device_is_shared_by_the_models_of_a_runtime(simulated):
    keywords = {"backends": [simulated], "options": {"simulated": {"memory_mib": 1}}}
    with bc.Runtime() as runtime:
        first = bc.load(dense(800), runtime=runtime, **keywords)
        with pytest.raises(bc.BackendError, match="do not fit"):
            bc.load(dense(801), runtime=runtime, **keywords)
        first.close()
        x = np.arange(801).astype(np.int8)[None]
        assert (bc.load(dense(801), runtime=runtime, **keywords).run({"x": x})["y"] == x).all()


def test_commands_return_before_they_take_effect(simulated):
    queue, go = simulated.Queue(simulated.Device(64)), threading.Event()
    queue._submit("launch", go.wait)
    queue.upload(0, np.ones(4, np.uint8))
    queue.download(0, data := np.zeros(4, np.uint8))
    early = data.copy()
    go.set()
    queue.wait()
    queue.close()
    assert (early.sum(), data.sum()) == (0, 4)
