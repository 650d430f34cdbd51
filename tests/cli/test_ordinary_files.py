"""Files as users save them give the right result, or an error that names the cause."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import backend_core as bc
from backend_core.cli.inputs import InputFlags
from backend_core.cli.labels import fitted, read_labels
from backend_core.cli.output import Output

PETS = ["cat", "dog, hound", "fish"]


def read(path, dtype, shape):
    spec = bc.TensorSpec(shape, np.dtype(dtype))
    return InputFlags(input=[str(path)]).arrays({"x": spec}, Output())["x"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'index,mid,display_name\n0,/m/1,cat\n1,/m/2,"dog, hound"\n2,/m/3,fish\n', PETS),
        (
            "a.txt",
            'index,mid,display_name\r\n2,/m/3,fish\r\n0,/m/1,cat\r\n1,/m/2,"dog, hound"',
            PETS,
        ),
        ("a.csv", "\ufeffName;ID\ncat;0\ndog, hound;1\nfish;2\n", PETS),
        ("a.tsv", "label\tname\n0\tcat\n1\tdog, hound\n2\tfish\n", PETS),
        ("a.csv", 'ClassId,SignName\n0,cat\n1,"dog, hound"\n2,fish\n', PETS),
        ("a.csv", 'name\ncat\n"dog, hound"\nfish\n', PETS),
        ("a.txt", "# my pets\ncat\ndog, hound\n# in water\nfish\n", PETS),
        ("a.txt", "#pets\ncat\ndog, hound\nfish\n", PETS),
        ("a.txt", "id name\n0 cat\n1 dog, hound\n2 fish\n", PETS),
        ("a.txt", "1 cat\n2 dog, hound\n3 fish\n", PETS),
        ("a.txt", "20 km/h\n30 km/h\n50 km/h\n", None),
        ("a.txt", "stop\n20 km/h\n30 km/h\n", None),
        ("a.txt", "1 star\n2 stars\n3 stars\n", None),
        ("a.txt", "[PAD]\n#\n{\n", None),
    ],
)
def test_labels(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    assert fitted(read_labels(tmp_path / name), 3) == dict(
        enumerate(expected or content.splitlines())
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"0": "cat",\n "1": "dog"', "not valid JSON.*line 2"),
        ("a.txt", b'["cat",\n"dog",\n', "not valid JSON"),
        ("a.json", b'[{"id": 0, "name": "cat"}]', "a list of names"),
        ("a.csv", b"/m/1,cat\n/m/2,dog\n", "must title one column"),
        ("a.txt", b"0,/m/1,cat\n1,/m/2,dog\n", "first line of titles"),
        ("a.csv", b"id,name\n0,cat\n1,dog,hound\n", "does not have the 2 columns"),
        ("a.txt", b"0: cat\n0: dog\n", "two classes have the number 0"),
        ("a.txt", "猫\n犬\n".encode("shift_jis"), "not text in UTF-8"),
    ],
)
def test_labels_that_cannot_be_read(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bc.InputError, match=cause):
        read_labels(tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "65535.pgm", "1023.pgm"])
def test_a_wide_image_at_a_quarter_of_full_brightness(tmp_path, name):
    if name.endswith("pgm"):
        white = int(name[:-4])
        pixels = np.full(4, (white + 1) // 4, ">u2").tobytes()
        (tmp_path / name).write_bytes(b"P5 2 2 %d\n" % white + pixels)
    else:
        Image.fromarray(np.full((2, 2), 16384, np.uint16)).save(tmp_path / name)
    assert read(tmp_path / name, "u1", (2, 2)).tolist() == [[64, 64], [64, 64]]


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_an_image_with_no_fixed_white(tmp_path, dtype):
    Image.fromarray(np.ones((2, 2), dtype)).save(tmp_path / "a.tiff")
    with pytest.raises(bc.InputError, match="no fixed white"):
        read(tmp_path / "a.tiff", "u1", (2, 2))


@pytest.mark.parametrize(
    ("saved", "wanted"), [("f8", "f4"), (">f4", "f4"), ("i8", "f2"), ("i8", "i4"), (">u2", "u1")]
)
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_an_array_of_another_type_is_converted_with_a_note(tmp_path, capsys, saved, wanted, suffix):
    np.save(tmp_path / "a.npy", np.array([1, 200], saved))
    np.savez(tmp_path / "a.npz", x=np.array([1, 200], saved))
    x = read(tmp_path / f"a.{suffix}", wanted, (2,))
    assert (x.dtype, x.tolist()) == (wanted, [1, 200])
    assert "Converted 'x'" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "wanted"), [(0.5, "i4"), (-1, "u1"), (1e5, "f2"), (2, "bool")])
def test_a_value_that_the_type_cannot_hold(tmp_path, value, wanted):
    np.save(tmp_path / "a.npy", [value])
    with pytest.raises(bc.InputError, match=f"cannot hold the file's {value}"):
        read(tmp_path / "a.npy", wanted, (1,))


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--all"]])
def test_long_names_in_a_pipe(models, flags):
    command = ["-m", "backend_core", "explain", models / "mobilenet_v2_int8.tflite", "-b", "cl"]
    printed = subprocess.check_output([sys.executable, *command, *flags], text=True)
    assert max(map(len, printed.splitlines())) <= 120
