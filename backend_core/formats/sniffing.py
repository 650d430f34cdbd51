"""Tells ONNX from TFLite by a file's first bytes, and recognises other files for a clear error."""

from typing import Literal

from ..errors import ModelError

_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch or Keras checkpoint; export it to ONNX",
    **{
        b"\x80" + bytes([protocol]): "a pickle, such as a PyTorch checkpoint; export it to ONNX"
        for protocol in range(2, 6)
    },
    b"\x89HDF": "an HDF5 file, such as a Keras checkpoint; convert it to TFLite or ONNX",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"GGUF": "a GGUF file",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x93NUMPY": "a numpy array",
    b"%PDF": "a PDF document",
}


def sniff(data: bytes) -> Literal["onnx", "tflite"]:
    """Tell a model file's format, or raise ModelError if it is a known kind of non-model file.

    ONNX has no magic number, so any file that is not recognised is taken for ONNX.
    """
    if not data:
        raise ModelError("the file is empty")
    if data[4:8] == b"TFL3":
        return "tflite"
    if (what := _foreign(data)) is not None:
        raise ModelError(f"not an ONNX or TFLite model, but {what}")
    return "onnx"


def _foreign(data: bytes) -> str | None:
    text = data[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith((b"<!doctype html", b"<html", b"<head", b"<?xml")):
        return "an HTML or XML page; download the raw file, not the page that shows it"
    if data[4:8] == b"ORTM":
        return "ONNX Runtime's own .ort format; use the .onnx file that it was made from"
    if data[8:10] == b'{"' and int.from_bytes(data[:8], "little") < len(data):
        return "a safetensors file, which holds weights and no graph"
    if text.startswith(b"{") and text[1:].lstrip().startswith(b'"'):
        return "a JSON file"
    return next((what for start, what in _FOREIGN.items() if data.startswith(start)), None)
