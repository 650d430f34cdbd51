"""The same calls are made of ONNX Runtime and of the stand-in, with the same expected results."""

import inspect
import pickle
import queue

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import backend_core as bc
import backend_core.ort
from tests.formats.onnx.building import single

X = np.array([[1, 2], [3, 0]], np.float32)
FEED = {"x": X, "n": np.array(1)}
Y = [[9, 39], [29, -1]]


@pytest.fixture(params=["theirs", "ours"])
def ort(request, runtime):
    if request.param == "theirs":
        yield onnxruntime
    else:
        with backend_core.ort.patched(["ref"], runtime=runtime):
            yield backend_core.ort


@pytest.fixture
def session(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(path, options, providers=[("CPUExecutionProvider", {})])


def ours(*arguments, **keywords):
    return backend_core.ort.InferenceSession(*arguments, backends=["ref"], **keywords)


def described(arguments):
    return [(x.name, x.type, x.shape) for x in arguments]


def test_run(session, ort):
    y, sizes = session.run(None, FEED)
    assert (y.tolist(), y.dtype, sizes.tolist()) == (Y, np.float32, [2, 3])
    assert y.flags.writeable
    assert [x.shape for x in session.run(["sizes", "y"], FEED, ort.RunOptions())] == [(2,), (2, 2)]
    assert len(session.run([], input_feed=FEED)) == 2


@pytest.mark.parametrize(
    "changed",
    [{"x": X.tolist()}, {"x": np.asfortranarray(X)}, {"n": np.array([1])}, {"n": [1]}],
    ids=["list", "strided", "vector for a scalar", "list for a scalar"],
)
def test_forms_of_input(changed, session):
    assert session.run(["y"], FEED | changed)[0].tolist() == Y


def test_a_model_from_bytes(ort, path):
    assert ort.InferenceSession(path.read_bytes()).run(None, FEED)[0].tolist() == Y


def test_description(session, path):
    inputs = [("x", "tensor(float)", ["batch", 2]), ("n", "tensor(int64)", [])]
    assert described(session.get_inputs()) == inputs
    assert described(session.get_outputs())[0] == ("y", "tensor(float)", ["batch", 2])
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [2])]
    assert session.run(["y"], FEED | {"w": X[0]})[0].tolist() == [[0, 3], [2, -1]]
    meta = session.get_modelmeta()
    assert meta.custom_metadata_map == {"character": "a\nb"}
    assert (meta.producer_name, meta.domain, meta.version) == ("maker", "org.example", 7)
    texts = meta.graph_name, meta.description, meta.graph_description
    assert texts == ("scale", "About.", "Scales.")
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert session.get_session_options().intra_op_num_threads == 2
    assert session._model_path == str(path)


@pytest.mark.parametrize("dtype", ["f2", "f8", "u1", "i4", "?"])
def test_names_of_types_and_unnamed_sizes(dtype):
    model = single("Identity", np.zeros((1, 3), dtype), outputs=(dtype,))[0]
    model.graph.input[0].type.tensor_type.shape.dim[0].Clear()
    theirs = onnxruntime.InferenceSession(data := model.SerializeToString())
    assert described(ours(data).get_inputs()) == described(theirs.get_inputs())


def test_a_free_dimension_can_be_fixed(ort, path):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == [2, 2]
    assert session.run(["y"], FEED)[0].tolist() == Y
    with pytest.raises(errors.InvalidArgument):
        session.run(None, FEED | {"x": X[:1]})


def test_errors_have_onnxruntime_s_classes(session, ort, tmp_path):
    with pytest.raises(ValueError, match=r"\['n'\].* missing"):
        session.run(None, {"x": X})
    for names, changed in ((["z"], {}), (None, {"z": X}), (None, {"x": X.astype("f8")})):
        with pytest.raises(errors.InvalidArgument):
            session.run(names, FEED | changed)
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "gone.onnx")
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEED, options)


def test_errors_are_the_engine_s_too(path):
    with pytest.raises(bc.InputError, match="no input 'xx'") as raised:
        ours(path).run(None, FEED | {"xx": X})
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_an_absent_provider_gets_a_warning(ort, path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(
            path, None, ["CUDAExecutionProvider", "CPUExecutionProvider"]
        )
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_run_async(session):
    calls = queue.Queue()
    session.run_async(["y"], FEED, lambda *arguments: calls.put(arguments), "mine")
    (y,), data, problem = calls.get(timeout=60)
    assert (y.tolist(), data, problem) == (Y, "mine", "")
    wrong = FEED | {"x": X[0]}
    session.run_async(["y"], wrong, lambda *arguments: calls.put(arguments), None)
    outputs, _, problem = calls.get(timeout=60)
    assert not outputs
    assert "x" in problem


def test_ort_values(session, ort):
    value = ort.OrtValue.ortvalue_from_numpy(x := np.zeros_like(X))
    value.update_inplace(X)
    assert (value.data_ptr(), value.element_type()) == (x.ctypes.data, 1)
    assert (value.shape(), value.data_type(), value.device_name()) == (
        [2, 2],
        "tensor(float)",
        "cpu",
    )
    feed = {"x": value, "n": ort.OrtValue.ortvalue_from_numpy(FEED["n"])}
    assert session.run_with_ort_values(["y"], feed)[0].numpy().tolist() == Y
    assert session.run(["y"], feed)[0].tolist() == Y


def test_binding_to_addresses(session):
    x, y, binding = X.copy(), np.zeros_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("n", FEED["n"])
    binding.bind_output("sizes")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y.tolist() == Y
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [[2, 3], Y]
    x *= 2
    session.run_with_iobinding(binding)
    assert y.tolist() == [[19, 79], [59, -1]]


def test_binding_to_values(session, ort):
    binding, y = (
        ort.IOBinding(session),
        ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32),
    )
    for name, array in FEED.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert y.numpy().tolist() == binding.get_outputs()[0].numpy().tolist() == Y
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(Exception, match=r"shape|cannot take"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("add_initializer", lambda options: options.add_initializer("w", None)),
        ("add_external_initializers", lambda options: options.add_external_initializers([], [])),
        ("register_custom_ops_library", lambda options: options.register_custom_ops_library("a")),
        ("optimized_model_filepath", lambda o: setattr(o, "optimized_model_filepath", "a.onnx")),
        (
            "enable_gelu_approximation",
            lambda o: o.add_session_config_entry("optimization.enable_gelu_approximation", "1"),
        ),
        ("add_active_adapter", lambda _: backend_core.ort.RunOptions().add_active_adapter(None)),
        ("'cuda'", lambda _: backend_core.ort.OrtValue.ortvalue_from_numpy(X, "cuda")),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, use, path):
    def load():
        use(options := backend_core.ort.SessionOptions())
        ours(path, options)

    with pytest.raises(bc.OptionError, match=name):
        load()


def test_onnxruntime_s_own_options_and_values_are_taken(path):
    feed = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in FEED.items()}
    session = ours(path, onnxruntime.SessionOptions())
    assert session.run(["y"], feed, onnxruntime.RunOptions())[0].tolist() == Y


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_setting_is_there_with_its_default(name):
    theirs, mine = getattr(onnxruntime, name)(), getattr(backend_core.ort, name)()
    for key in (key for key in dir(mine) if key[0] != "_" and not callable(getattr(mine, key))):
        value = getattr(theirs, key)
        assert getattr(mine, key) == getattr(value, "value", value)


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_parameters_have_onnxruntime_s_names(name):
    theirs, mine = getattr(onnxruntime, name), getattr(backend_core.ort, name)
    for key in (key for key in dir(mine) if key[0] != "_"):
        wanted, given = (
            list(inspect.signature(getattr(x, key)).parameters) for x in (theirs, mine)
        )
        assert given == wanted[: len(given)], key
