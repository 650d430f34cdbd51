"""Reads ONNX external data: tensor contents stored in files beside the model."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from ...errors import ModelError
from ...graph.constant import Array
from ...memory.handles import constant_bytes
from .protos import TensorProto
from .wire import text

_LFS_POINTER = b"version https://git-lfs"


def location(tensor: TensorProto) -> str:
    """The relative path of the tensor's data file. Absolute paths and `..` are refused."""
    name = _entries(tensor).get("location", "")
    # Windows' rules know both separators and drives, so a file is refused alike everywhere.
    path = PureWindowsPath(name)
    if not name or "\0" in name:
        raise ModelError("its external data has no valid location")
    if path.anchor or ".." in path.parts:
        raise ModelError(f"its external data {name!r} lies outside the model's folder")
    return name


def load(tensor: TensorProto, size: int, folder: Path | None) -> Array:
    """Read a tensor's `size` bytes of external data from its file in the model's `folder`.

    Returns a uint8 copy, so the file may change afterwards. Raises ModelError if the file is
    missing, too short or outside the folder.
    """
    name, entries = location(tensor), _entries(tensor)
    if folder is None:
        raise ModelError(
            f"its data is in the external file {name!r}; load the model by its path, not as bytes"
        )
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
    except ValueError:
        raise ModelError(f"its place in {name!r} is not given in whole numbers") from None
    if offset < 0 or length != size:
        raise ModelError(f"it needs {size:,} bytes, but has {length:,} at {offset:,} in {name!r}")
    try:
        with _inside(folder, name).open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError(f"{name!r} is a Git LFS pointer; fetch it with `git lfs pull`")
            if offset + size <= os.fstat(file.fileno()).st_size:
                file.seek(offset)
                if file.readinto((data := constant_bytes(size)).data) == size:
                    return data
    except OSError as error:
        raise ModelError(f"cannot read the external data file {name!r}: {error.strerror}") from None
    raise ModelError(f"the external data file {name!r} is truncated before byte {offset + size:,}")


def _inside(folder: Path, name: str) -> Path:
    path = Path(os.path.realpath(folder / name))
    if not any(map(path.is_relative_to, _permitted(Path(os.path.realpath(folder))))):
        raise ModelError(
            f"its external data {name!r} is a link that leaves the model's folder; "
            "put the file itself beside the model"
        )
    if not path.is_file():
        raise ModelError(f"the external data file {name!r} is missing from {folder}")
    return path


def _permitted(folder: Path) -> Iterator[Path]:
    """The folders that external data may be in, once symbolic links are resolved.

    In the Hugging Face cache, a file under `REPOSITORY/snapshots/COMMIT/` is a link into
    `REPOSITORY/blobs/`, which may lead on into the `blobs/` that the whole cache shares.
    """
    yield folder
    for repository in (above.parent for above in folder.parents if above.name == "snapshots"):
        yield repository / "blobs"
        if ((shared := repository.parent / "blobs") / ".huggingface-shared-blobs").is_file():
            yield shared


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}
