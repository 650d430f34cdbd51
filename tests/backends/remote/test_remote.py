"""What comes through from the far backend, and what it costs in messages."""

import json
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import backend_core as bc
from backend_core.plugin import Precision
from backend_core.testing.locating import load_plugin
from backend_core.worker import Channel
from tests.backends.remote.workers import FAR, WORKER, accumulator, far, run, worker_pid
from tests.formats.onnx.building import by_onnxruntime

ONES = {"x": np.ones((1, 100), np.float32)}


@pytest.fixture
def sent(monkeypatch):
    messages, send = [], Channel.send
    monkeypatch.setattr(Channel, "send", lambda self, x: (messages.append(x), send(self, x)))
    return messages


def counts(messages):
    return Counter(message.fields["request"] for message in messages)


def weight_bytes(messages):
    return sum(x.nbytes for m in messages if m.fields["request"] == "weights" for x in m.blocks)


def chain():
    """Three products of 40,000 bytes of weights, which are 1, 2 and 3, with a transpose between."""
    net = bc.Network()
    x = net.matmul(net.input("x", (1, 100)), np.full((100, 100), 1), name="first")
    x = net.matmul(net.relu(x), np.full((100, 100), 2), name="second")
    x = net.cumulative_sum(x, 0, name="running")
    net.output("y", net.matmul(x, np.full((100, 100), 3), name="third"))
    return net


def placed(model):
    return {row.layer: row.backend for row in model.placement}


def test_support_is_one_request_weights_go_once_and_a_run_is_a_trip_a_partition(runtime, sent):
    with bc.load(chain(), ["remote", "ref"], far(), runtime=runtime) as model:
        assert (counts(sent)["support"], counts(sent)["load"]) == (1, 2)
        assert weight_bytes(sent) == 3 * 40_000
        (refused,) = (row for row in model.placement if row.backend == "ref")
        assert refused.refusals == (("remote", "the Far 9000 has no CumulativeSum"),)
        sent.clear()
        assert (model.run(ONES)["y"] == 6e6).all()
        assert counts(sent) == {"run": 2}


def test_a_backend_that_looks_at_weights_gets_them(runtime, sent):
    with bc.load(chain(), ["remote", "ref"], far(largest=1.5), runtime=runtime) as model:
        assert [placed(model)[name] for name in ("first", "second")] == ["remote", "ref"]
        assert (weight_bytes(sent), counts(sent)["support"]) == (3 * 40_000, 2)


def test_plans_for_other_sizes_send_no_weights_again(runtime, sent):
    model = bc.to_onnx(chain())
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    with bc.load(model, ["remote", "ref"], far(), runtime=runtime) as loaded:
        for batch in (1, 2, 5):
            inputs = {"x": np.ones((batch, 100), np.float32)}
            np.testing.assert_equal(loaded.run(inputs), by_onnxruntime(model, inputs))
    assert weight_bytes(sent) == 3 * 40_000


def test_what_a_closed_model_held_is_released(runtime, sent):
    worker_pid(runtime, far())
    bc.load(accumulator(), ["remote"], far(), runtime=runtime).close()
    (opened,) = (x.fields["arguments"] for x in sent if x.fields["request"] == "optimize")
    sent.clear()
    worker_pid(runtime, far())
    assert opened["model"] in sent[0].fields["release"]


def test_a_layer_that_is_handed_back_moves_alone(runtime, caplog):
    with bc.load(chain(), ["remote", "ref"], far(hand_back="second"), runtime=runtime) as model:
        assert [placed(model)[name] for name in ("first", "second")] == ["remote", "ref"]
        assert (model.run(ONES)["y"] == 6e6).all()
    assert caplog.text.count("on second thoughts, no") == 1


def test_layouts_and_decompositions_cost_no_further_requests(runtime, sent):
    net = bc.Network()
    x = net.convolution(net.input("x", (1, 2, 1, 2)), np.ones((1, 2, 1, 1)))
    net.output("y", net.layer_normalization(x, epsilon=0))
    with bc.load(net, ["remote"], far(layout="channels_last"), runtime=runtime) as model:
        assert model.run({"x": np.float32([[[[1, 2]], [[3, 6]]]])})["y"].tolist() == [[[[-1, 1]]]]
    assert counts(sent)["support"] == 1


def test_the_device_its_version_and_its_declarations_come_through(runtime):
    with runtime.select(["remote"], far(coarse="yes")) as selection:
        (backend,) = selection
        assert "Far 9000" in backend.instance.description
        assert f"backend-core {bc.__version__}" in backend.instance.driver
        assert backend.capabilities == load_plugin(str(FAR)).backend_info().capabilities
        assert backend.precision(chain().layers[0]) == Precision(floats="float16", steps=1)


def test_device_times_come_through(runtime):
    with bc.load(chain(), ["remote", "ref"], far(), runtime=runtime) as model:
        (timed,) = model.profile(ONES).runs
    kernels = {event.name: event.duration for event in timed.walk() if event.kind == "kernel"}
    assert min(kernels[name] for name in ("first", "second", "third")) > 0


def test_a_plugins_layer_runs_where_the_worker_knows_its_type(runtime):
    double = load_plugin(str(FAR)).Double

    @dataclass(frozen=True)
    class Quadruple(double):
        def decompose(self, net, inputs):
            return [net.apply(double(), net.apply(double(), *inputs))]

    net = bc.Network()
    net.output("y", net.apply(Quadruple(), net.input("x", (100,))))
    with bc.load(net, ["remote"], far(), runtime=runtime) as model:
        assert run(model, 3) == [12, 12]


def test_several_are_used_at_once_under_aliases(runtime):
    options = far(name="remote@board") | {"remote@phone": {"command": WORKER, "backend": "ref"}}
    with bc.load(chain(), list(options), options, runtime=runtime) as model:
        assert (placed(model)["first"], placed(model)["running"]) == tuple(options)
        assert (model.run(ONES)["y"] == 6e6).all()


def test_runs_of_many_threads_take_turns(runtime):
    with bc.load(chain(), ["remote", "ref"], far(), runtime=runtime) as model:
        inputs = [{"x": ONES["x"] * factor} for factor in range(16)]
        with ThreadPoolExecutor(4) as pool:
            results = [outputs["y"][0, 0] for outputs in pool.map(model.run, inputs)]
    assert results == [6e6 * factor for factor in range(16)]


def test_it_is_in_the_default_list_only_with_a_command(runtime, caplog, monkeypatch):
    monkeypatch.setenv("BACKEND_CORE_OPTIONS", json.dumps(far(name="remote@preset")))
    with caplog.at_level(logging.WARNING), runtime.select() as selection:
        assert not any(name.startswith("remote") for name in selection.ids)
    assert "remote" not in caplog.text
    with runtime.select(None, far()) as selection, runtime.select(["remote@preset"]) as preset:
        assert (selection.ids[0], preset.ids) == ("remote", ["remote@preset"])


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({}, bc.OptionError, "needs the option 'command'"),
        ({"command": " "}, bc.OptionError, "it is empty"),
        ({"command": "ssh 'board"}, bc.OptionError, "No closing quotation"),
        ({"command": WORKER, "timeout": 0}, bc.OptionError, "timeout takes seconds"),
        ({"command": WORKER, "backend": "fra"}, bc.BackendUnavailableError, "Did you mean 'far'"),
        ({"command": WORKER, "backend": str(FAR)}, bc.BackendUnavailableError, "unknown backend"),
        ({"command": WORKER, "backend": "remote@x"}, bc.OptionError, "starts no commands"),
        (far(corse=True)["remote"], bc.OptionError, "Did you mean 'coarse'"),
        (far(largest="big")["remote"], bc.OptionError, "takes float, not 'big'"),
        (far(largest=object())["remote"], bc.OptionError, "must fit in JSON"),
    ],
)
def test_bad_options(runtime, options, error, text):
    with pytest.raises(error, match=text):
        runtime.select(["remote"], {"remote": options})


def test_an_index_out_of_range_is_still_an_input_error(runtime):
    net = bc.Network()
    net.output("y", net.gather(net.constant([1.0, 2.0]), net.input("i", (1,), np.int32)))
    options = {"remote": {"command": WORKER, "backend": "ref"}}
    with bc.load(net, ["remote"], options, runtime=runtime) as model:
        with pytest.raises(bc.InputError, match="index 5 is out of range"):
            model.run({"i": np.int32([5])})
        assert model.run({"i": np.int32([1])})["y"] == 2
