"""Class names, from the kinds of file that they are published in."""

import ast
import codecs
import json
import re
from pathlib import Path
from typing import Any

from ..errors import InputError

Labels = dict[int, str]

_NUMBERED = re.compile(r"\s*(\d+)(?:\s*[:,;]\s*|\s+)(\S.*)")
_WORDNET = re.compile(r"^n\d{8}[\s,:]+")


def read_labels(path: Path) -> Labels:
    """Read lines, numbered or not; a JSON or Python list or dict; or a TensorFlow label map."""
    try:
        text = _decoded(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the labels {path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"the labels {path} are not text")
    try:
        labels = _literal(text) or _label_map(text) or _lines(text)
    except (ValueError, TypeError, IndexError):
        raise InputError(f"{path} is not a list of names, or a dict of them by index") from None
    if not labels:
        raise InputError(f"the labels {path} are empty")
    return labels


def fitted(labels: Labels, classes: int) -> Labels | None:
    """The labels of an output with so many classes, or None if they are not its own.

    ImageNet models and their label files come with and without a first, background class.
    """
    count = max(labels) + 1
    if count == classes:
        return labels
    if count == classes - 1 == 1000:
        return {0: "background"} | {index + 1: name for index, name in labels.items()}
    if count == classes + 1 and (classes == 1000 or "background" in labels.get(0, "background")):
        return {index - 1: name for index, name in labels.items() if index}
    return None


def _decoded(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _literal(text: str) -> Labels:
    if not text.lstrip().startswith(("[", "{")):
        return {}
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text.strip())
        except (ValueError, SyntaxError, RecursionError):
            continue
        return _indexed(value)
    return {}


def _indexed(value: Any) -> Labels:
    if isinstance(value, dict):
        value = value.get("id2label", value.get("labels", value))
    if not isinstance(value, dict):
        value = dict(enumerate(value))
    elif all(isinstance(index, int) for index in value.values()):
        value = {index: name for name, index in value.items()}
    return {int(i): str(name[-1] if isinstance(name, list) else name) for i, name in value.items()}


def _label_map(text: str) -> Labels:
    labels = {}
    for item in re.findall(r"\bitem\s*\{([^{}]*)\}", text):
        names = dict(re.findall(r"\b((?:display_)?name)\s*:\s*(\"[^\"]*\"|'[^']*')", item))
        if (index := re.search(r"\bid\s*:\s*(\d+)", item)) and names:
            labels[int(index[1])] = (names.get("display_name") or names["name"])[1:-1]
    return labels


def _lines(text: str) -> Labels:
    """A blank line inside keeps its place. Numbers count only if every line has its own."""
    lines = [line.strip() for line in text.rstrip().splitlines()]
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    if len(matches) > 2 and not matches[0] and "," in lines[0]:
        matches = matches[1:]  # The header of a CSV file.
    numbered = {int(match[1]): match[2].strip("\"'") for match in matches if match}
    labels = numbered if len(numbered) == len(matches) else dict(enumerate(lines))
    return {index: _WORDNET.sub("", name) for index, name in labels.items()}
