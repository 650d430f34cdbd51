import numpy as np
import onnx
import pytest

import backend_core as bc
from backend_core.formats.onnx import external_files
from tests.formats.onnx.building import noise, parsed

WEIGHTS = noise(30, 30)


@pytest.fixture
def folder(tmp_path):
    """The model's folder. Its weights lie in it, after 8 other bytes, and also just outside."""
    (tmp_path / "model" / "data").mkdir(parents=True)
    for path in ("model/data/w.bin", "w.bin"):
        (tmp_path / path).write_bytes(bytes(8) + WEIGHTS.tobytes())
    return tmp_path / "model"


def saved(folder, location="data/w.bin", **entries):
    model = parsed("g (float[N, 30] x) => (float[N, 30] y) { y = MatMul(x, w) }")
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=WEIGHTS.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": 8, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_the_files_are_not_needed_after_load_even_for_a_new_shape(folder, load):
    model = load(path := saved(folder))
    with (folder / "data/w.bin").open("r+b") as file:
        file.write(bytes(WEIGHTS.nbytes))
    path.unlink()
    np.testing.assert_array_equal(model.run({"x": np.eye(30, dtype="f4")})["y"], WEIGHTS)


def test_a_link_within_the_folder_is_followed(folder, load):
    (folder / "link.bin").symlink_to("data/w.bin")
    model = load(saved(folder, "link.bin"))
    np.testing.assert_array_equal(model.run({"x": np.eye(30, dtype="f4")})["y"], WEIGHTS)


@pytest.mark.parametrize(
    "way", ["../w.bin", "data/../../w.bin", "..\\w.bin", "link", "up/w.bin", ""]
)
def test_data_cannot_leave_the_folder(way, folder, load):
    (folder / "link").symlink_to(folder.parent / "w.bin")
    (folder / "up").symlink_to(folder.parent)
    with pytest.raises(bc.ModelError, match=r"(outside|leaves) the model's folder"):
        load(saved(folder, way or folder.parent / "w.bin"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "external data file 'gone.bin' is missing"),
        ({"location": "data"}, "'data' is missing"),
        ({"location": "pointer"}, "Git LFS pointer"),
        ({"location": "a\0b"}, "no valid location"),
        ({"offset": 9}, "truncated"),
        ({"offset": 10**30}, "truncated"),
        ({"offset": -1}, "needs 3,600 bytes"),
        ({"offset": "x"}, "whole numbers"),
        ({"length": 4}, "needs 3,600 bytes"),
    ],
)
def test_bad_data_is_named_as_what_it_is(entries, message, folder, load):
    (folder / "pointer").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(bc.ModelError, match=f"initializer 'w'.*{message}"):
        load(saved(folder, **entries))


def test_bytes_have_no_folder(folder, load):
    with pytest.raises(bc.ModelError, match="load the model by its path"):
        load(saved(folder).read_bytes())


def test_data_of_attributes_and_subgraphs(tmp_path, load):
    model = parsed("""
    g (bool b) => (float[2] y) {
        c = Constant <value = float[2] {1, 2}> ()
        y = If(b) <
            then_branch = p () => (float[2] r) <float[2] w = {10, 20}> { r = Add(c, w) },
            else_branch = q () => (float[2] r) { r = Neg(c) }
        >
    }""")
    constant, branches = (node.attribute[0] for node in model.graph.node)
    for name, tensor in (("c", constant.t), ("w", branches.g.initializer[0])):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), name))
    options = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert external_files(path.read_bytes()) == ["c", "w"]
    assert load(path).run({"b": True})["y"].tolist() == [11, 22]
