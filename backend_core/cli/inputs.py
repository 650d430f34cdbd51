"""The flags that give a model its inputs: arrays, images, numbers, or seeded random values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ..errors import InputError, OptionError, suggest
from ..graph.constant import Array
from ..graph.tensor import FLOATS, TensorInfo, TensorSpec
from ..runtime.model import Model
from ..testing.arrays import NamedSpecs, are_unnamed, read_arrays
from ..testing.default_inputs import default_inputs
from .images import ImageFlags
from .loading import Many, flag
from .output import Output


@dataclass(frozen=True, kw_only=True)
class InputFlags(ImageFlags):
    """The flags `--input` and `--seed` and the image flags, which make a model's input arrays."""

    input: Annotated[
        Many,
        flag(
            "--input",
            "-i",
            metavar="[NAME=]FILE",
            help="A .npy or .npz file, an image, or NAME=NUMBER. What is not given is random.",
        ),
    ] = None
    seed: Annotated[int, typer.Option(min=0, help="The seed of random inputs.")] = 0

    def arrays(
        self, specs: NamedSpecs, out: Output, model: Model | None = None
    ) -> dict[str, Array]:
        """Return an array for each input, and tell the user which of them are random."""
        return self.described(specs, out, model)[0]

    def described(
        self, specs: NamedSpecs, out: Output, model: Model | None = None
    ) -> tuple[dict[str, Array], dict[str, str]]:
        """Return two dicts by input name: the arrays, and where each came from, such as its file.

        Inputs that were not given are random. `model`, if given, is used to choose sizes that it
        accepts for their symbolic dimensions.
        """
        arrays: dict[str, Array] = {}
        sources: dict[str, str] = {}
        for text in self.input or ():
            name, source = _split(text, specs)
            for key, array in self._read(name, source, specs, arrays, out).items():
                if key in arrays:
                    raise OptionError(f"input {key!r} is given twice")
                arrays[key] = _converted(key, array, specs[key], out) if key in specs else array
                sources[key] = source
        completed = default_inputs(specs, self.seed, arrays, model)
        for name, spec in specs.items():
            if name not in arrays:
                info = TensorInfo(completed[name].shape, spec.dtype, spec.quantization)
                sources[name] = f"random, seed {self.seed}"
                out.note(f"Using seeded random input for {name!r}: {info}, seed {self.seed}.")
        if made_up := [name for name in specs if name not in arrays]:
            names = ", ".join(map(repr, made_up[:8])) + ", ..." * (len(made_up) > 8)
            out.input_advice = (
                f"These inputs were made up: {names}. Give them with --input NAME=FILE or "
                "--input NAME=NUMBER, or their sizes with --shape."
            )
        return completed, sources

    def _read(
        self,
        name: str | None,
        source: str,
        specs: NamedSpecs,
        taken: Mapping[str, Array],
        out: Output,
    ) -> dict[str, Array]:
        path = Path(source)
        if name and (literal := _literal(name, source, specs[name])) is not None:
            return {name: literal}
        try:
            with path.open("rb") as file:
                start = file.read(6)
        except OSError as error:
            raise InputError(f"cannot read the input {source}: {error.strerror}") from None
        is_numpy = start.startswith((b"\x93NUMPY", b"PK"))
        loaded = read_arrays(path, {} if name else specs, "input") if is_numpy else None
        if isinstance(loaded, dict):
            if name is None and not are_unnamed(loaded, specs):
                return loaded
            if name not in loaded and len(loaded) != 1:
                raise InputError(f"{source} holds {list(loaded)}, and the inputs are {list(specs)}")
            loaded = loaded[name] if name in loaded else next(iter(loaded.values()))
        name = name or next((key for key in specs if key not in taken), None)
        if name is None:
            raise OptionError(f"no input is left for {source}; the model has {list(specs)}")
        return {name: self.image(path, name, specs[name], out) if loaded is None else loaded}


def _split(text: str, specs: NamedSpecs) -> tuple[str | None, str]:
    """Split an `--input` value, "[NAME=]VALUE", into (input name or None, file or number).

    Both names and paths may hold "=", so the model's input names decide where to split.
    """
    for name in sorted(specs, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return name, text[len(name) + 1 :]
    if "=" in text and not Path(text).exists():
        name = text.partition("=")[0]
        raise InputError(f"the model has no input {name!r}. {suggest(name, specs)}")
    return None, text


def _converted(name: str, array: Array, spec: TensorSpec, out: Output) -> Array:
    """Convert an array to the input's type, or raise InputError if a value would change.

    Rounding to a float type is allowed. Floats for a quantized input are always refused.
    """
    if array.dtype == spec.dtype:
        return array
    given = f"big-endian {array.dtype.name}" if array.dtype.byteorder == ">" else array.dtype.name
    if array.dtype.kind not in "biuf" or (spec.quantization and array.dtype.kind == "f"):
        raise InputError(f"input {name!r} is {spec}, and the file holds {given}")
    with np.errstate(all="ignore"):
        result = array.astype(spec.dtype)
    lost = np.isfinite(result) != np.isfinite(array) if spec.dtype in FLOATS else result != array
    if lost.any():
        raise InputError(f"input {name!r} is {spec}, and cannot hold the file's {array[lost][0]}")
    out.note(f"Converted {name!r} from {given} to {spec.dtype}.")
    return result


def _literal(name: str, text: str, spec: TensorSpec) -> Array | None:
    try:
        value = np.asarray(json.loads(text))
    except ValueError:
        return None
    if value.dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        array = value.astype(spec.dtype)
    if spec.dtype.kind in "biu" and not np.array_equal(array, value):
        raise InputError(f"input {name!r} is {spec}, and cannot hold {text}")
    return array if array.ndim else np.full(spec.sample().shape, array)
