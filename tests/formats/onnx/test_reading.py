import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import backend_core as bc
from backend_core.formats.onnx import read
from backend_core.graph.tensor import DTYPES
from tests.formats.onnx.building import fixed, noise, parsed, single

X = np.array([1, -2], np.float32)


def returning(tensor):
    """A model whose output is this initializer."""
    model = parsed("g () => (float[2] y) { y = Identity(w) }")
    model.graph.output[0].type.tensor_type.elem_type = tensor.data_type
    model.graph.initializer.append(tensor)
    return model


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", sorted(DTYPES, key=str), ids=str)
def test_every_type_in_both_encodings(dtype, raw, load):
    values = np.array([[0, 1, 100], [-3, 7, 2]]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(dtype)
    tensor = helper.make_tensor("w", code, (2, 3), values.tobytes() if raw else values, raw)
    np.testing.assert_array_equal(load(returning(tensor)).run({})["y"], values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices, load):
    model = parsed("g () => (float[2, 3] y) { y = Identity(w) }")
    parts = numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, (2, 3)))
    assert load(model).run({})["y"].tolist() == [[0, 1, 0], [0, 0, -2]]


def test_an_initializer_that_is_an_input_is_a_default(load):
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {10, 20}> { y = Add(x, w) }"
    model = load(parsed(text))
    assert list(model.inputs) == ["x"]
    assert model.run({"x": X})["y"].tolist() == [11, 18]
    assert model.run({"x": X, "w": X})["y"].tolist() == [2, -4]


def test_negative_and_unnamed_sizes_are_open_and_stale_ones_are_ignored(load):
    proto = parsed("g (float[5, ?, N] x) => (float[9] y) <float[7] t> { t = Neg(x) y = Abs(t) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    model = load(proto)
    assert model.inputs["x"].shape == ("?", "?", "N")
    np.testing.assert_array_equal(model.run({"x": noise(2, 3, 4)})["y"], abs(noise(2, 3, 4)))


def test_an_output_may_be_a_bare_name(load):
    proto = parsed("g (float[N] x) => (float[N] y) <float c = {0}> { b = Less(x, c) y = Neg(x) }")
    proto.graph.output.add(name="b")
    model = load(proto)
    assert model.outputs["b"].dtype == bool
    assert model.run({"x": X})["b"].tolist() == [False, True]


def test_inputs_and_constants_can_be_outputs(load):
    text = "g (float[2] x) => (float[2] x, float c, float[2] y) <float c = {3}> { y = Identity(x) }"
    outputs = load(parsed(text)).run({"x": X})
    assert [value.tolist() for value in outputs.values()] == [[1, -2], 3, [1, -2]]
    assert not np.shares_memory(outputs["x"], outputs["y"])


def test_nodes_out_of_order(load):
    model = parsed("g (float[2] x) => (float[2] y) { y = Sub(t, x) t = Relu(x) }")
    assert load(model).run({"x": X})["y"].tolist() == [0, 2]


def test_each_opset_of_a_function_is_its_own(load):
    model = parsed("""
    g (float[1, 2, 2] x) => (float[1, 2, 2] old, float[1, 2, 2] new) {
        old = local.f(x)
        new = Softmax(x)
    }
    <domain: "local", opset_import: ["" : 11]> f (x) => (y) { y = Softmax(x) }""")
    outputs = load(model).run({"x": np.zeros((1, 2, 2), np.float32)})
    assert (outputs["old"].max(), outputs["new"].max()) == (0.25, 0.5)


def test_a_layer_from_a_function_names_the_node_that_called_it(load):
    model = load(single("Softsign", X)[0])
    assert {origin for row in model.placement for origin in row.origins} == {"only"}


@pytest.mark.parametrize("operator", ["Relu", "local.Scale"])
def test_a_plugin_s_reader_wins(operator):
    def lower(node):
        return node.network.multiply(node.input(0), node.attributes["by"])

    data = single(operator, X, by=3.0)[0].SerializeToString()
    (operation,) = read(
        data, folder=None, operators={operator: lower}, limits=bc.Limits()
    ).operations
    assert (operation.lower, operation.type, operation.attributes) == (lower, operator, {"by": 3})


def test_everything_unsupported_is_listed_at_once(load):
    model = parsed("""
    g (float[2] x, string[1] s, bool b) => (float[2] y) {
        [first] t = local.Mystery(x)
        [second] u = local.Mystery(t)
        [padded] v = Pad <mode = "mirror"> (u, x)
        [newer] w = Swish(v)
        [odd] z = Relu <leak = 1> (w)
        y = If(b) <
            then_branch = p () => (float[2] r) { [inner] r = StringConcat(s, s) },
            else_branch = q () => (float[2] r) { r = Identity(z) }
        >
    }""")
    with pytest.raises(bc.UnsupportedLayerError) as raised:
        load(model)
    assert str(raised.value).splitlines()[1:] == [
        "  local.Mystery (it has no reader): node 'first', node 'second'",
        "  Pad (mode='mirror' is not supported): node 'padded'",
        "  Swish (opset 21 does not have it): node 'newer'",
        "  Relu (opset 21 has no attribute leak for it): node 'odd'",
        "  StringConcat (strings are not supported): node 'inner'",
        "  the type string is not supported: input 's'",
    ]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (single("Add", X, X, opset=6), "opset 6 is too old"),
        (single("Relu", X, opset=999), "opset 999 is newer"),
        (single("Cast", X, to=onnx.TensorProto.INT4), r"Cast \(the type int4.*'only'"),
        (single("com.microsoft.Gelu", X, approximate="tanh"), "attribute approximate"),
        (single("com.microsoft.FusedMatMul", X, X, transBatchA=1), "transBatchA=1"),
        (single("RNN", *[noise(1, 2, 2)] * 3, activations=["Softsign"]), "Softsign"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(case, message, load):
    with pytest.raises(bc.UnsupportedLayerError, match=message):
        load(case[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parsed("g (float[2] x) => (float[2] y) { y = Neg(z) }"), "'Neg:y'.*'z' is not defined"),
        (parsed("g (float[2] x) => (float[2] y) { z = Neg(x) }"), "output 'y' is not defined"),
        (parsed("g (float[2] x) => (float[2] y) { y = Neg(x) y = Abs(x) }"), "defined twice"),
        (parsed("g (float[2] x) => (float[2] y) { y = Neg(z) z = Abs(y) }"), "cycle"),
        (single("Add", X)[0], "'only'.*at least 2 inputs"),
        (single("Concat", X)[0], "axis is missing"),
        (single("Softmax", X, axis=1.5)[0], "axis must be of the type int"),
        (single("Reshape", X, fixed([3]))[0], r"'only'.*cannot reshape \[2\] to \[3\]"),
        (single("Conv", noise(1, 1, 4), noise(1, 1, 2), kernel_shape=[3])[0], "kernel_shape"),
        (
            returning(onnx.TensorProto(name="w", data_type=1, dims=[3], raw_data=b"1234")),
            "12 bytes",
        ),
        (returning(onnx.TensorProto(name="w", data_type=1, dims=[-1])), "negative size"),
        (returning(onnx.TensorProto(name="w", data_type=99)), "99 is not a data type"),
        (onnx.ModelProto(ir_version=9), "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_model_names_its_fault(model, message, load):
    with pytest.raises(bc.ModelError, match=message):
        load(model)


def test_a_file_cut_anywhere_is_an_error(load):
    data = single("Add", X, fixed(X))[0].SerializeToString()
    for end in range(1, len(data)):
        with pytest.raises(bc.ModelError):
            load(data[:end])


def test_a_fixed_reshape_of_another_batch_names_the_node(load):
    text = "g (float[N, 20, 20] x) => (float[1, 400] y) <int64[2] s = {1, 400}>"
    model = load(parsed(text + "{ [flat] y = Reshape(x, s) }"))
    with pytest.raises(bc.InputError, match=r"'flat'.*\[2, 20, 20\]"):
        model.run({"x": noise(2, 20, 20)})


def calling(depth, body):
    """Functions f0 to f<depth>. Each but the last has this body, and calls the next."""
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    bodies = [body.replace("next", f"local.f{n + 1}") for n in range(depth)] + ["y = Neg(x)"]
    functions = (f"{header} f{n} (x) => (y) {{ {text} }}" for n, text in enumerate(bodies))
    return parsed("g (float[2] x) => (float[2] y) { y = local.f0(x) }" + "".join(functions))


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (calling(30, "t = next(x) y = next(t)"), "expanded_nodes"),
        (calling(2000, "y = next(x)"), "nesting"),
        (returning(onnx.TensorProto(name="w", data_type=1, dims=[2**40])), "tensor_bytes"),
        (single("ConstantOfShape", fixed([2**20] * 3))[0], "tensor_bytes"),
        (single("Range", fixed(0), fixed(2**50), fixed(1))[0], "tensor_bytes"),
        (single("Resize", noise(1, 1, 2, 2), None, fixed([1, 1, 1e7, 1e7]))[0], "tensor_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_file_that_asks_for_too_much(model, limit, load):
    with pytest.raises(bc.LimitError, match=limit):
        load(model)


def test_a_function_that_calls_itself(load):
    with pytest.raises(bc.ModelError, match="f0 calls itself"):
        load(calling(1, "y = local.f0(x)"))


def test_a_message_is_read_as_it_is_and_left_unchanged(runtime):
    proto = parsed("g (float[2] x) => (float[2] y) <float[2] w = {10, 20}> { y = Add(x, w) }")
    proto.graph.output[0].ClearField("type")
    before = proto.SerializeToString()
    network = bc.read(proto, runtime=runtime)
    with bc.load(proto, ["ref"], runtime=runtime) as model:
        assert proto.SerializeToString() == before
        proto.Clear()
        assert model.run({"x": X})["y"].tolist() == [11, 18]
    assert list(network.outputs) == ["y"]
    with pytest.raises(bc.ModelError, match="holds no graph"):
        bc.load(proto, ["ref"], runtime=runtime)


def test_metadata(load):
    proto = single("Neg", X)[0]
    assert load(proto).metadata == {}
    helper.set_model_props(proto, {"labels": "ä\nb", "rate": "16000"})
    assert load(proto).metadata == {"labels": "ä\nb", "rate": "16000"}


def test_calls_in_onnxruntime_s_manner_are_pointed_the_right_way(load):
    proto, feeds = single("Neg", X)
    with pytest.raises(bc.OptionError, match=r"backends=.*backend_core\.ort"):
        load(proto, providers=["CPUExecutionProvider"])
    with pytest.raises(bc.BackendUnavailableError, match=r"backends=.*backend_core\.ort"):
        load(proto, ["CPUExecutionProvider"])
    for call in (lambda m: m.run(None, feeds), lambda m: m.run(["y0"], input_feed=feeds)):
        with pytest.raises(bc.InputError, match=r"run\(feed\).*backend_core\.ort"):
            call(load(proto))
