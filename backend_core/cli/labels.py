"""Reads class names from label files: plain lines, CSV, JSON or a TensorFlow label map."""

import ast
import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from ..errors import InputError

Labels = dict[int, str]

_NAME_COLUMNS = ("display_name", "name", "class_name", "label", "class", "category", "labels")
"""The headers that mark the column of class names in a CSV or TSV file, the likeliest first."""
_INDEX_COLUMNS = ("index", "idx", "id", "class_id", "classid", "label_id", "")
_STRUCTURED = re.compile(r"""\s*(\{\s*["'\d]|\[\s*["'\[{])""")
_NUMBERED = re.compile(r"(\d+)(\s*[:,;\t]\s*|\s+)(\S.*)")
_COMMENT = re.compile(r"#\s+\S")
_WORDNET = re.compile(r"^n\d{8}[\s,:]+")


def read_labels(path: Path) -> Labels:
    """Read class names by index from a file, or raise InputError.

    It may hold one name a line, numbered or not; a CSV or TSV table; a JSON or Python list or dict;
    or a TensorFlow label map of `item { id: ... name: ... }` entries.
    """
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"cannot read the labels {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"the labels {path} are not text in UTF-8: {error}") from None
    if "\0" in text:
        raise InputError(f"the labels {path} are not text")
    try:
        if path.suffix.lower() == ".json" or _STRUCTURED.match(text):
            labels = _structured(text)
        else:
            lines = [line for line in text.rstrip().splitlines() if not _COMMENT.match(line)]
            labels = _label_map(text) or _table(lines, path.suffix.lower()) or _lines(lines)
    except (ValueError, csv.Error) as error:
        raise InputError(f"cannot read the labels {path}: {error}") from None
    if not labels:
        raise InputError(f"the labels {path} are empty")
    return labels


def fitted(labels: Labels, classes: int) -> Labels | None:
    """Return `labels` renumbered for an output of `classes` scores, or None if they do not fit.

    A first label may be added or dropped. ImageNet models and their label files come with and
    without a leading background class, and a file's first line may be a title or a comment.
    """
    count, first = max(labels) + 1, labels.get(0, "background").lower()
    if count == classes:
        return labels
    if count == classes - 1 == 1000:
        return {0: "background"} | {index + 1: name for index, name in labels.items()}
    spare = "background" in first or first in _NAME_COLUMNS or first.startswith("#")
    if count == classes + 1 and (classes == 1000 or spare):
        return {index - 1: name for index, name in labels.items() if index}
    return None


def _structured(text: str) -> Labels:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            value = ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, RecursionError, TypeError):
            raise ValueError(f"they are not valid JSON: {error}") from None
    try:
        return _indexed(value)
    except (ValueError, TypeError, IndexError):
        raise ValueError("expected a list of names, or a dict of them by index") from None


def _indexed(value: Any) -> Labels:
    if isinstance(value, dict):
        value = value.get("id2label", value.get("labels", value))
    if not isinstance(value, dict):
        value = dict(enumerate(value))
    elif all(isinstance(index, int) for index in value.values()):
        value = {index: name for name, index in value.items()}
    if any(isinstance(name, dict) for name in value.values()):
        raise TypeError
    return {int(i): str(name[-1] if isinstance(name, list) else name) for i, name in value.items()}


def _label_map(text: str) -> Labels:
    labels = {}
    for item in re.findall(r"\bitem\s*\{([^{}]*)\}", text):
        names = dict(re.findall(r"\b((?:display_)?name)\s*:\s*(\"[^\"]*\"|'[^']*')", item))
        if (index := re.search(r"\bid\s*:\s*(\d+)", item)) and names:
            labels[int(index[1])] = (names.get("display_name") or names["name"])[1:-1]
    return labels


def _table(lines: list[str], suffix: str) -> Labels:
    """Read labels from a table with a header row, or from a plain .csv or .tsv file.

    Returns {} if the lines are neither. A .csv or .tsv file of any other form raises ValueError.
    """
    for delimiter in ",\t;":
        rows = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
        titles = [title.strip().lower().replace(" ", "_") for title in next(filter(None, rows), [])]
        if len(titles) > 1 and not titles[0].isdecimal() and {*titles} & {*_NAME_COLUMNS}:
            return _column(titles, [row for row in rows if row])
    if suffix not in (".csv", ".tsv"):
        return {}
    table = [row for row in csv.reader(lines, delimiter="," if suffix == ".csv" else "\t") if row]
    if all(len(row) == 1 for row in table):
        return _lines([name for (name,) in table])
    if all(len(row) == 2 for row in table) and all(row[0].isdecimal() for row in table[1:]):
        return _by_number([row for row in table if row[0].isdecimal()])
    raise ValueError(f"the first line must title one column {' or '.join(_NAME_COLUMNS[:4])}")


def _column(titles: list[str], rows: list[list[str]]) -> Labels:
    if uneven := next((row for row in rows if len(row) != len(titles)), None):
        raise ValueError(f"the row {uneven} does not have the {len(titles)} columns {titles}")
    columns = {title: [row[at].strip() for row in rows] for at, title in enumerate(titles)}
    numeric = [title for title in titles if all(map(str.isdecimal, columns[title]))]
    names = [title for title in _NAME_COLUMNS if title in titles]
    names.sort(key=lambda title: title in numeric)
    index = next((t for t in (*_INDEX_COLUMNS, *names[1:]) if t in numeric), None)
    if index is None:
        return dict(enumerate(columns[names[0]]))
    return _by_number([list(pair) for pair in zip(columns[index], columns[names[0]], strict=True)])


def _by_number(pairs: list[list[str]]) -> Labels:
    labels: Labels = {}
    for number, name in pairs:
        if int(number) in labels:
            raise ValueError(f"two classes have the number {number}")
        labels[int(number)] = name.strip()
    return labels


def _lines(lines: list[str]) -> Labels:
    """Read one label a line, indexed by leading numbers if every line has one, or else by position.

    A blank line in the middle keeps its index.
    """
    lines = [line.strip() for line in lines]
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    if len(matches) > 2 and not matches[0]:
        matches = matches[1:]  # It may be a title.
    numbered = [match for match in matches if match]
    if numbered and len(numbered) == len(matches) and _are_indices(numbered):
        if all(
            match[2].strip() == "," and re.match(r"[^\s\"]+,\S", match[3]) for match in numbered
        ):
            raise ValueError("a table of three columns needs a first line of titles")
        labels = _by_number([[match[1], match[3].strip("\"'")] for match in numbered])
    else:
        labels = dict(enumerate(lines))
    return {index: _WORDNET.sub("", name) for index, name in labels.items()}


def _are_indices(lines: list[re.Match[str]]) -> bool:
    """Whether the lines' leading numbers are class indices, not parts of names like "20 km/h"."""
    numbers, names = {int(line[1]) for line in lines}, {line[3].rstrip("s") for line in lines}
    if min(numbers) > 1:
        return False
    if all(line[2].strip(" ") for line in lines):
        return True
    return (
        len(numbers) == len(lines) and max(numbers) < 4 * len(lines) and 2 * len(names) > len(lines)
    )
