"""Reads an image file, and resizes and normalizes it to be a model's input."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import InputError, OptionError
from ..graph.constant import Array
from ..graph.tensor import FLOATS, TensorSpec
from .loading import flag
from .output import Output

_MODES: dict[int | str, str] = {1: "L", 3: "RGB", 4: "RGBA"}
_PRESETS = {
    "symmetric": ("127.5", "127.5"),
    "unit": ("0", "255"),
    "imagenet": ("123.675,116.28,103.53", "58.395,57.12,57.375"),
    "none": ("0", "1"),
}


@dataclass(frozen=True, kw_only=True)
class ImageFlags:
    """The flags for resizing and normalizing an image. `image` reads a file and applies them."""

    resize: Annotated[
        Literal["stretch", "crop", "pad", "none"],
        typer.Option(help="How an image is brought to the input's size."),
    ] = "stretch"
    normalize: Annotated[
        Literal["symmetric", "unit", "imagenet", "none"] | None,
        typer.Option(
            help="Pixels become -1..1, 0..1, ImageNet's, or stay 0..255. "
            "By default symmetric for a float input, and raw bytes for an integer one."
        ),
    ] = None
    mean: Annotated[
        str | None, flag(metavar="M[,M,M]", help="Subtracted from pixels of 0..255.")
    ] = None
    std: Annotated[str | None, flag(metavar="S[,S,S]", help="Then divided by this.")] = None
    bgr: Annotated[bool, typer.Option("--bgr", help="Put the blue channel first.")] = False

    def image(self, path: Path, name: str, spec: TensorSpec, out: Output) -> Array:
        """Read an image file as an array for the model input `name`, which `spec` describes.

        The image is resized and normalized as the flags say, and repeated to fill the batch.
        """
        original, axes = _open(path), _axes(name, spec)
        sizes = dict(zip(axes, spec.shape or (), strict=True))
        channels = sizes.get("C", 1)
        picture = original.convert(_MODES.get(channels, "RGB"))
        width, height = (
            size if isinstance(size := sizes[axis], int) else own
            for axis, own in zip("WH", picture.size, strict=True)
        )
        pixels = np.atleast_3d(np.asarray(self._resized(picture, (width, height), path)))
        if self.bgr and pixels.shape[2] > 1:
            pixels = np.concatenate([pixels[..., 2::-1], pixels[..., 3:]], axis=2)
        values, how = self._values(pixels, spec)
        out.note(f"Using {path.name} for {name!r}: {width} x {height}, {how}.")
        values = values.transpose(2, 0, 1) if "CH" in axes else values
        values = values if "C" in axes else values[..., 0]
        if "N" in axes:
            values = np.stack([values] * (batch if isinstance(batch := sizes["N"], int) else 1))
        return np.ascontiguousarray(values)

    def _resized(self, picture: Image.Image, size: tuple[int, int], path: Path) -> Image.Image:
        method = Image.Resampling.BILINEAR
        if picture.size == size:
            return picture
        if self.resize == "none" or not all(size):
            raise InputError(f"{path} has the size {picture.size}, and the model takes {size}")
        if self.resize == "stretch":
            return picture.resize(size, method)
        return (ImageOps.fit if self.resize == "crop" else ImageOps.pad)(picture, size, method)

    def _values(self, pixels: Array, spec: TensorSpec) -> tuple[Array, str]:
        explicit = self.mean is not None or self.std is not None
        if spec.dtype not in FLOATS and not (explicit or self.normalize):
            if spec.dtype == np.int8:
                return (pixels.astype(np.int16) - 128).astype(np.int8), "bytes less 128"
            return pixels.astype(spec.dtype), "raw bytes"
        mean, std = _PRESETS[self.normalize or ("none" if explicit else "symmetric")]
        mean, std = self.mean or mean, self.std or std
        divisor = _numbers("--std", std, pixels.shape[2])
        if not divisor.all():
            raise OptionError("--std cannot be 0")
        values = (pixels - _numbers("--mean", mean, pixels.shape[2])) / divisor
        if spec.dtype.kind in "iu":
            if spec.quantization:
                values = values / spec.quantization.scales[0] + spec.quantization.zero_points[0]
            values = np.clip(np.rint(values), np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
        return values.astype(spec.dtype), f"(pixel - {mean}) / {std}"


def _axes(name: str, spec: TensorSpec) -> str:
    """Guess an image input's layout, such as "NHWC", from which axis has 3, 1 or 4 channels."""
    shape = spec.shape or ()
    layouts = {2: ["HW"], 3: ["HWC", "CHW"], 4: ["NHWC", "NCHW"]}.get(len(shape), [])
    for channels in (3, 1, 4):
        for axes in layouts:
            if "C" not in axes or shape[axes.index("C")] == channels:
                return "NHW" if axes == "CHW" and channels == 1 else axes
    if len(shape) == 4 and isinstance(shape[1], str):
        return "NCHW"
    raise InputError(f"input {name!r} is {spec}, which is not the shape of an image")


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
            # Pillow would clip wide pixels, not scale them. It reads a 16-bit PGM as 32 bits.
            sixteen = picture.mode == "I" and file.format in ("PPM", "PNG")
            if sixteen or picture.mode.startswith("I;16"):
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            elif picture.mode in ("I", "F"):
                raise ValueError(
                    "its pixels are floats or signed integers, which have no fixed white. "
                    "Scale them yourself, and give them as a .npy file"
                )
            return picture.convert("RGBA")
    except UnidentifiedImageError:
        raise InputError(f"the input {path} is not a .npy file, a .npz file or an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None


def _numbers(name: str, text: str, channels: int) -> Array:
    try:
        numbers = np.array([float(part) for part in text.split(",")], np.float32)
    except ValueError:
        raise OptionError(f"{name} takes numbers with commas between, not {text!r}") from None
    if numbers.size not in (1, channels):
        raise OptionError(f"{name} has {numbers.size} values, for {channels} channels")
    return numbers
