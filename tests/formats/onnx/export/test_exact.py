"""The saved network. BACKEND_CORE_FUZZ sets how many damaged files are tried."""

import contextlib
import enum
import json
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import backend_core as bc
from backend_core import layers
from backend_core.testing import all_cases

VERSION_1 = Path(__file__).with_name("saved_network_1.onnx")
"""Written once, from `sampler`. It must never change."""


class Side(enum.Enum):
    LOW = 0
    HIGH = 1


@dataclass(frozen=True)
class Bound:
    side: Side
    value: float


@dataclass(frozen=True)
class Clamp(layers.Descriptor):
    """A plugin's layer type, with attributes of types of its own."""

    bounds: tuple[Bound, ...]
    tags: frozenset[str] = frozenset()
    key: bytes = b""

    def infer(self, inputs):
        return inputs

    def decompose(self, net, inputs):
        (x,) = inputs
        for bound in self.bounds:
            x = (net.maximum if bound.side is Side.LOW else net.minimum)(x, bound.value)
        return [x]


def sampler():
    """One of each kind of attribute, tensor and port."""
    net = bc.Network()
    x = net.input("x", (1, 2), np.uint8, bc.Quantization(0.5, 128))
    weights = net.constant([[1, 2], [3, 4]], np.int8, bc.Quantization([0.5, 0.25], 0, 0), name="w")
    with net.scope("dense", ["node 1", "node 2"]):
        y = net.fully_connected(x, weights, [4, 0], quantization=bc.Quantization(0.125, 10))
    y = net.pad(net.dequantize(y), [(0, 0), (0, 1)], value=-np.inf, name="dense \udcff")
    bounds = (Bound(Side.LOW, 0.1), Bound(Side.HIGH, 3.0))
    y = net.apply(Clamp(bounds, frozenset("ab"), b"\0\xff"), y)
    total = net.variable("total", [[1.0, 1.0, 1.0]])
    net.assign(total, summed := net.add(total, y))
    zeros = [net.constant(np.zeros(shape, np.float32)) for shape in ((3, 3), (3, 1), 3, 3)]
    gru = layers.Gru(gate_activation=layers.Activation("linear", 0.0, 0.25))
    hidden = net.layer(gru, net.reshape(y, (1, 1, 3)), *zeros, net.constant([[8.0]]))[1]
    outputs = {"sum": summed, "same": summed, "x": x, "hidden": net.cast(hidden, bc.bfloat16)}
    for name, tensor in outputs.items():
        net.output(name, tensor)
    return net


def described(network):
    """All that a network is. Tensors are numbered as they are met."""
    numbers = {}

    def tensor(x):
        data = x.constant and x.value.tobytes()
        return numbers.setdefault(x, len(numbers)), x.info, data

    ports = [[(name, tensor(x)) for name, x in network.inputs.items()]]
    state = network.variables.items()
    ports += [(name, tensor(v.tensor), v.initial.value.tobytes()) for name, v in state]
    steps = [
        (x.name, x.origins, repr(x.descriptor), list(map(tensor, x.inputs + x.outputs)))
        for x in network
    ]
    ports += [(name, tensor(x)) for name, x in network.outputs.items()]
    return ports, steps, [tensor(variable.update) for _, variable in state]


def check_sampler(source):
    """x is [1, 2]. So the dense layer gives [2.5 + 1, 2.75], which is clamped to [3, 2.75]."""
    with bc.load(source, ["ref"]) as model:
        runs = [model.run({"x": np.uint8([[130, 132]])}) for _ in range(2)]
    assert list(runs[0]) == ["sum", "same", "x", "hidden"]
    np.testing.assert_allclose(runs[0]["sum"], [[4, 3.75, 1.1]])
    np.testing.assert_allclose(runs[1]["same"], [[7, 6.5, 1.2]], rtol=1e-6)
    assert (runs[0]["x"].tolist(), runs[0]["hidden"].tolist()) == ([[130, 132]], [[2]])


def test_the_file_of_version_1_opens_whole():
    check_sampler(VERSION_1)
    read, built = bc.read(VERSION_1), sampler()
    assert [x.descriptor for x in read] == [x.descriptor for x in built]
    assert [(x.name, x.origins) for x in read] == [(x.name, x.origins) for x in built]


def test_a_network_round_trips_as_a_message_as_bytes_and_with_external_data(tmp_path):
    model = bc.to_onnx(net := sampler(), exact=True)
    onnx.checker.check_model(model, full_check=True)
    assert described(bc.read(model))[0] == described(net)[0]
    check_sampler(model)
    check_sampler(model.SerializeToString())
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    check_sampler(tmp_path / "net.onnx")


@pytest.mark.parametrize("quick", [True, pytest.param(False, marks=pytest.mark.long)])
def test_conformance_cases_round_trip(quick, runtime):
    for case in (case for case in all_cases() if case.quick == quick):
        network, results = case.network(), []
        data = bc.to_onnx(network, exact=True).SerializeToString()
        assert described(bc.read(data, runtime=runtime)) == described(network), case
        for source in (network, data):
            with bc.load(source, ["ref"], runtime=runtime) as model:
                results.append({k: v.tobytes() for k, v in model.run(case.inputs()).items()})
        assert results[0] == results[1], case


def edited(operator, attribute=None, value=None, **fields):
    model = onnx.load(VERSION_1)
    node = next(node for node in model.graph.node if node.op_type == operator)
    for entry in node.attribute:
        entry.s = json.dumps(value).encode() if entry.name == attribute else entry.s
    for name, field in fields.items():
        setattr(node, name, field)
    return model


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (lambda: edited("Pad", op_type="Warp"), "this release has no layer type 'Warp'"),
        (lambda: edited("Clamp", op_type="Popen"), "'Popen' belongs to .* not imported"),
        (lambda: edited("Pad", domain=""), "holds only layers"),
        (lambda: edited("Pad", "mode", "mirror"), "unknown mode 'mirror'"),
        (lambda: edited("Pad", "padding", [[0, 0], [0, 9]]), r"makes float32\[1, 11\], not"),
        (lambda: edited("Clamp", "bounds", [-1, 7]), r"bounds of Clamp cannot be \(-1, 7\)"),
        (lambda: edited("Clamp", "key", {"record": ["Limits", {}]}), "no field of Clamp is"),
    ],
)
def test_a_wrong_node_is_named(model, text):
    with pytest.raises(bc.Error, match=f"node .*{text}"):
        bc.read(model())


def test_a_file_imports_no_module():
    model = edited("Clamp", op_type="Unknown")
    next(
        x for n in model.graph.node for x in n.metadata_props if x.key == "module"
    ).value = '"this"'
    with pytest.raises(bc.UnsupportedLayerError, match="belongs to 'this'"):
        bc.read(model)
    assert "this" not in sys.modules


def test_a_later_version_is_refused():
    model = onnx.load(VERSION_1)
    model.opset_import[0].version = 2
    with pytest.raises(bc.ModelError, match="version 2, and this release reads version 1"):
        bc.read(model)


def test_what_could_not_be_read_back_is_not_written():
    net = bc.Network()
    net.output("y", net.apply(Clamp((), key=print), net.input("x", (1,)), name="odd"))
    with pytest.raises(bc.UnsupportedLayerError, match=r"'odd' .* builtin_function_or_method"):
        bc.to_onnx(net, exact=True)


ODD_VALUES = [None, True, -1, 0, 3, 2**31, 2**70, 0.5, float("nan"), "", "relu", [], [[]], [-1, 7]]
ODD_VALUES += [{}, {"dtype": "object"}, {"dtype": "int8"}, {"quantization": [[0], [0], 5]}]


def damaged(data, rng):
    if rng.random() < 0.3:
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(changed[: rng.choice([None, None, rng.randrange(len(data))])])
    graph = (model := onnx.ModelProto.FromString(data)).graph
    node, value = rng.choice(graph.node), rng.choice([*graph.value_info, *graph.input])
    odd = json.dumps(rng.choice(ODD_VALUES))
    match rng.randrange(6):
        case 0 | 1 if node.attribute:
            rng.choice(node.attribute).s = odd.encode()
        case 2:
            rng.choice([*graph.metadata_props, *value.metadata_props]).value = odd
        case 3 if node.input:
            node.input[rng.randrange(len(node.input))] = value.name
        case 4:
            value.type.tensor_type.shape.dim.add(dim_value=rng.choice([-1, 0, 1, 2**40]))
        case _:
            node.op_type = rng.choice(layers.__all__)
    return model.SerializeToString()


def test_a_damaged_file_gives_a_result_or_an_error_of_ours(runtime):
    rng, limits = random.Random(0), bc.Limits(tensor_bytes=1 << 22, memory_bytes=1 << 25)
    networks = [case.network() for case in all_cases() if case.quick] + [sampler()] * 20
    files = [bc.to_onnx(network, exact=True).SerializeToString() for network in networks]
    count, ran = int(os.environ.get("BACKEND_CORE_FUZZ", 600)), 0
    for _ in range(count):
        data = damaged(rng.choice(files), rng)
        with (
            contextlib.suppress(bc.Error),
            bc.load(data, ["ref"], runtime=runtime, limits=limits) as m,
        ):
            m.run({name: np.zeros(x.shape, x.dtype) for name, x in m.inputs.items()})
            ran += 1
    assert 0 < ran < count
