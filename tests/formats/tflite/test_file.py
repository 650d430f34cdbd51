"""The container: names, signatures, shapes, the forms that weights take, and damage."""

import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import backend_core as bc

from .building import (
    Draw,
    Graph,
    LiteRT,
    assemble,
    assert_same,
    build,
    check,
    const,
    given,
    out,
    pack,
    single,
)

X = np.array([[1, -2, 3, 4]], np.float32)


@pytest.fixture
def load(runtime):
    def load(model, **keywords):
        data = model if isinstance(model, bytes) else pack(model)
        return bc.load(data, backends=["ref"], runtime=runtime, **keywords)

    return load


def dense(weights, **fields):
    operands = [given(X, name="x", **fields), weights, None]
    return single("FULLY_CONNECTED", operands, out(name="y", shape=(1, 2)), "FullyConnected")


def test_names_are_unique_and_outputs_may_repeat(load):
    graph = Graph()
    first = graph.add("NEG", [x := given(X, name="same")], out(name="same"))
    second = graph.add("ABS", [first], out(name=None))
    outputs = load(build(graph.returning(second, first, second, x))).run({"same": X})
    assert list(outputs) == ["tensor2", "same#1", "tensor2#2", "same"]
    np.testing.assert_array_equal(list(outputs.values()), [abs(X), -X, abs(X), X])


def test_signatures(load):
    model = assemble(single("NEG", [given(X)]), single("ABS", [given(X)]))
    ends = [schema.TensorMapT("a", 0)], [schema.TensorMapT("t0", 1)]
    model.signatureDefs = [
        schema.SignatureDefT(*ends, key, i) for i, key in enumerate(["neg", "abs"])
    ]
    assert_same(load(model).run({"t0": X}), {"t1": -X})
    assert_same(load(model, signature="abs").run({"a": X}), {"t0": abs(X)})
    with pytest.raises(bc.OptionError, match="Did you mean 'abs'"):
        load(model, signature="abz")


def test_resizable_input(load):
    data = build(dense(Draw().weights(2, 4), shapeSignature=[-1, 4]))
    model = load(data)
    assert model.inputs["x"].shape == ("?", 4)
    for batch in (3, 1, 7):
        feed = {"x": Draw().floats(batch, 4).data}
        assert_same(model.run(feed), LiteRT(data).run(feed))


def test_fixed_reshape_of_another_batch_names_the_node(load):
    x = given(np.zeros((1, 20, 20), np.float32), name="x", shapeSignature=[-1, 20, 20])
    model = load(build(single("RESHAPE", [x, const([1, 400])], out(name="flatten"))))
    with pytest.raises(bc.InputError, match=r"'flatten'.*\[2, 20, 20\] to \[1, 400\]"):
        model.run({"x": np.zeros((2, 20, 20), np.float32)})


def test_a_run_time_start_needs_no_new_plan(load):
    graph = single("SLICE", [given(X), given([0, 1]), const([1, 2])], out(name="y"))
    model = load(build(graph))
    assert model.outputs["y"].shape == (1, 2)
    assert model.run({"t0": X, "t1": np.array([0, 2], np.int32)})["y"].tolist() == [[3, 4]]
    with pytest.raises(bc.InputError):
        model.run({"t0": X, "t1": np.array([0, 3], np.int32)})


def test_where_with_nothing_true(load):
    graph = single("WHERE", [given([[False, False]])], out("int64", name="y"))
    assert load(build(graph)).run(graph.feed)["y"].shape == (0, 2)


def test_buffer_beyond_the_flatbuffer_and_appended_archive(load):
    weights, archive = Draw().weights(2, 4), io.BytesIO()
    model = assemble(dense(weights))
    model.buffers[1] = schema.BufferT(offset=4001, size=32)
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("labels.txt", "cat")
    data = pack(model).ljust(4001, b"\0") + weights.data.tobytes()
    assert_same(load(data + archive.getvalue()).run({"x": X}), {"y": X @ weights.data.T})
    with pytest.raises(bc.ModelError, match="past its end"):
        load(data[:-1])


def test_int4_weights(load):
    weights = const([0x21, 0xF8, 0x07, 0x9E], "uint8", [0.5, 2])
    weights.type, weights.shape = "int4", (2, 4)
    expected = X @ np.array([[0.5, 1, -4, -0.5], [14, 0, -4, -14]], np.float32).T
    assert_same(load(build(dense(weights))).run({"x": X}), {"y": expected})


def test_int8_weights_that_an_old_converter_calls_uint8(load):
    weights = const([[1, 255, 0, 0], [0, 0, 129, 2]], "uint8", 0.5)
    assert load(build(dense(weights))).run({"x": X})["y"].tolist() == [[1.5, -186.5]]


def test_vector_with_the_quantized_axis_of_its_weights(load):
    graph = single("DEQUANTIZE", [const([1, 1], "int8", [0.5, 2], 0, 3)], out(name="y"))
    assert load(build(graph)).run({})["y"].tolist() == [0.5, 2]


def test_operator_code_in_the_old_field_alone(load):
    model = assemble(single("NEG", [given(X)]))
    model.operatorCodes[0].builtinCode = 0
    assert_same(load(model).run({"t0": X}), {"t1": -X})


def sparse(order, blocked, levels, count):
    def level(entry):
        if isinstance(entry, int):
            return schema.DimensionMetadataT(0, entry)
        segments, indices = schema.Int32VectorT(entry[0]), schema.Uint8VectorT(entry[1])
        return schema.DimensionMetadataT(1, 0, 1, segments, 3, indices)

    sparsity = schema.SparsityParametersT(order, blocked, list(map(level, levels)))
    values = const(np.arange(1, count + 1), "float32", sparsity=sparsity)
    values.shape = (4, 4)
    graph = single("DENSIFY", [values], out(shape=(4, 4)))
    graph.add("NEG", graph.outputs)
    return graph


@pytest.mark.parametrize(
    "layout",
    [
        ([0, 1], [], [4, ([0, 2, 2, 3, 5], [0, 3, 1, 0, 2])], 5),
        ([1, 0], [], [([0, 2], [1, 3]), 4], 8),
        ([0, 1, 2], [1], [4, ([0, 1, 1, 3, 3], [1, 0, 1]), 2], 6),
        ([0, 1, 2, 3], [0, 1], [2, ([0, 2, 3], [0, 1, 1]), 2, 2], 12),
    ],
)
def test_sparse_weights(runtime, layout):
    check(runtime, sparse(*layout))


@pytest.mark.parametrize(
    "layout",
    [
        ([0, 1], [], [4, ([0, 2, 2, 3, 5], [0, 4, 1, 0, 2])], 5),
        ([0, 1], [], [4, ([0, 2, 1, 3, 5], [0, 3, 1, 0, 2])], 5),
        ([0, 1], [], [4, ([0, 2, 2, 3, 5], [0, 3, 1, 0, 2])], 4),
        ([0, 0], [], [4, 4], 16),
    ],
)
def test_damaged_sparse_weights(load, layout):
    with pytest.raises(bc.ModelError, match="sparse"):
        load(build(sparse(*layout)))


def test_all_that_is_unsupported_is_listed_at_once(load):
    graph, x = Graph(), given(X)
    graph.add("LSH_PROJECTION", [x], out(name="hash"))
    graph.add("Mine", [x], out(name="first"), b"")
    graph.add("Mine", [x], out(name="second"), b"")
    graph.add("ADD", [x, x], out(name="signs"), "Add", fusedActivationFunction=5)
    graph.add("RESHAPE", [x], out("string", name="words"))
    graph.add("NEG", [x], out("complex64", name="turned"))
    graph.add("FULLY_CONNECTED", [x, x], out(name="newer"), "FullyConnected", quantSpec=[1])
    graph.add("STABLEHLO_CASE", [x], out(name="case"))
    with pytest.raises(bc.UnsupportedLayerError) as caught:
        load(build(graph))
    assert str(caught.value).splitlines()[1:] == [
        "  LSH_PROJECTION: node 'hash'",
        "  custom operator 'Mine': nodes 'first', 'second'",
        "  ADD with fused_activation_function=5: node 'signs'",
        "  RESHAPE on tensors of type STRING: node 'words'",
        "  NEG on complex tensors: node 'turned'",
        "  FULLY_CONNECTED with an option from a newer schema: node 'newer'",
        "  builtin number 209: node 'case'",
    ]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 2, "schema version is 2"),
        ("subgraphs", [], "no subgraph"),
        ("node.opcodeIndex", 9, "no operator code 9"),
        ("node.inputs", [0, -2], "no tensor -2"),
        ("node.inputs", [0], "'y'.*input 1 is missing"),
        ("weights.buffer", 9, "no buffer 9"),
        ("weights.buffer", 0, "'t1' has no data"),
        ("weights.shape", [3, 4], r"32 bytes cannot fill FLOAT32\[3, 4\]"),
        ("weights.shape", [-2, 4], "impossible"),
        ("weights.shape", [2, 3], "'y'.*rows of 3"),
        ("y.type", schema.TensorType.INT32, "declares int32"),
    ],
)
def test_damage_is_named(load, path, value, message):
    model = assemble(dense(Draw().weights(2, 4)))
    (_, weights, y), (node,) = model.subgraphs[0].tensors, model.subgraphs[0].operators
    owner, _, field = path.rpartition(".")
    setattr({"": model, "node": node, "weights": weights, "y": y}[owner], field, value)
    with pytest.raises(bc.ModelError, match=message):
        load(model)


def test_truncated(load):
    data = build(dense(Draw().weights(2, 4)))
    for size in range(8, len(data) - 12, 5):
        with pytest.raises(bc.ModelError, match="damaged"):
            load(data[:size])


@pytest.mark.parametrize(
    "graph",
    [
        single("FILL", [const([2**20] * 3), const(1.0)]),
        single(
            "RANGE", [const(0, "int64"), const(2**50, "int64"), const(1, "int64")], out("int64")
        ),
        single("RESIZE_NEAREST_NEIGHBOR", [const(X[None, None]), const([2**31 - 1] * 2)]),
        single(
            "MAX_POOL_2D",
            [given(X[None, None])],
            out(),
            "Pool2D",
            strideH=1,
            strideW=1,
            filterHeight=2**30,
            filterWidth=2**30,
        ),
        single("NEG", [out(shape=(2**20,) * 3, isVariable=True)]),
    ],
)
def test_a_small_file_cannot_ask_for_terabytes(load, graph):
    with pytest.raises(bc.LimitError, match="tensor_bytes"):
        load(build(graph))


def test_metadata(runtime):
    file = assemble(single("NEG", [given(X)], out()))
    file.buffers.append(schema.BufferT())
    file.buffers[-1].data = np.frombuffer(b"1.5.0\0\xff", np.uint8)
    file.metadata = [schema.MetadataT()]
    file.metadata[0].name, file.metadata[0].buffer = "min_runtime_version", len(file.buffers) - 1
    with bc.load(pack(file), ["ref"], runtime=runtime) as model:
        assert model.metadata == {"min_runtime_version": b"1.5.0\0\xff"}
