"""A model's inputs as arrays: read from numpy's files, or drawn at random."""

import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from ..errors import InputError
from ..graph.constant import Array
from ..graph.tensor import TensorInfo, TensorSpec
from ..limits import Limits

NamedSpecs = Mapping[str, TensorSpec]
"""The shapes and types that a model declares for its inputs, or for its outputs, by name."""


def read_arrays(
    path: str | PathLike[str], specs: NamedSpecs, what: str
) -> Array | dict[str, Array]:
    """Read a .npy file as an array, or a .npz file as a dict of arrays by name.

    Arrays saved without names, as by `np.savez(file, a, b)`, take the names of `specs` in order.
    `what` is "input" or "output", for error messages.
    """
    try:
        with open(path, "rb") as file:
            loaded: Any = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read the {what} {path} as numpy arrays: {error}") from None
    if len(arrays) == len(specs) and are_unnamed(arrays, specs):
        return dict(zip(specs, arrays.values(), strict=True))
    return arrays


def are_unnamed(arrays: Mapping[str, Array], specs: NamedSpecs) -> bool:
    """Whether all keys are `np.savez`'s automatic ones, such as "arr_0", and none is in `specs`."""
    return all(key.startswith("arr_") and key not in specs for key in arrays)


def random_array(info: TensorInfo, generator: np.random.Generator, what: str) -> Array:
    """Return a random array like `info`: floats in [-1, 1], and bytes over their full range.

    Quantized values also span their type. Booleans and other integers, which may be indices, are 0
    or 1. `what` names the tensor in errors.
    """
    Limits().check("tensor_bytes", info.nbytes, what)
    if info.is_float:
        return np.asarray(generator.uniform(-1, 1, info.shape), info.dtype)
    if info.dtype.kind != "b" and (info.quantization or info.dtype.itemsize == 1):
        bounds = np.iinfo(info.dtype)
        values = generator.integers(bounds.min, bounds.max, info.shape, info.dtype, endpoint=True)
        return np.asarray(values)
    # Wider integers are indices or masks, for which only small values are sure to be valid.
    return np.asarray(generator.integers(0, 2, info.shape), info.dtype)
