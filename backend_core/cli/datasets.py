"""Reads samples from folders, and their classes from a folder for each class."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, OptionError, suggest
from ..runtime.model import Model
from ..testing.comparison.accuracy import is_scores
from .labels import fitted, read_labels
from .output import Output

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


def files_of(paths: Sequence[Path] | None) -> list[Path]:
    """Return `paths` with each folder replaced by its files, sorted by name.

    A folder's hidden files and subfolders are skipped. A folder with no file raises OptionError.
    """
    files: list[Path] = []
    for path in paths or ():
        found = list(filter(Path.is_file, _entries(path))) if path.is_dir() else [path]
        if not found:
            raise OptionError(f"the folder {path} holds no file")
        files += found
    return files


def labelled_files(root: Path) -> list[Path]:
    """Return the files in the subfolders of `root`, where each subfolder is named for a class."""
    if not root.is_dir():
        raise OptionError(f"there is no folder {root}")
    if not (folders := list(filter(Path.is_dir, _entries(root)))):
        raise OptionError(f"{root} must hold a folder for each class, named for it or its number")
    return files_of(folders)


def classes_of(files: Sequence[Path], labels: Path | None, model: Model, out: Output) -> list[int]:
    """Return each file's true class, as an index into the model's scores, from its folder's name.

    A folder is named by its index or by a name in the `labels` file. Failing that, if there is one
    folder for each class, they are numbered in order.
    """
    shapes = [spec.shape for spec in model.outputs.values() if is_scores(spec.shape or ())]
    if len(shapes) != 1:
        raise InputError(f"accuracy needs just one output that is a row of scores: {model.outputs}")
    count = max(size for size in shapes[0] or () if isinstance(size, int))
    names = fitted(read_labels(labels), count) if labels else {}
    if names is None:
        raise InputError(f"the labels of {labels} do not fit the model's {count} classes")
    known: dict[str, set[int]] = {}
    for index, name in names.items():
        for spelling in (name, *name.split(",")):
            known.setdefault(_plain(spelling), set()).add(index)
    folders = list(dict.fromkeys(file.parent.name for file in files))
    unknown = [name for name in folders if _plain(name) not in known and not name.isdecimal()]
    if unknown == folders and (order := fitted(dict(enumerate(folders)), count)):
        out.note(f"Taking the {len(folders)} folders as the classes, in the order of their names.")
        indices = {name: index for index, name in order.items()}
    elif unknown:
        hint = suggest(unknown[0], names.values()) if labels else "Give --labels, or use numbers."
        raise InputError(f"the folder {unknown[0]!r} names no class. {hint}")
    else:
        indices = {name: _only(name, known.get(_plain(name)) or {int(name)}) for name in folders}
    return [indices[file.parent.name] for file in files]


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.name.lower() not in _CLUTTER)


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _only(name: str, indices: set[int]) -> int:
    if len(indices) > 1:
        raise InputError(f"{name!r} names the classes {sorted(indices)}; use the number")
    return min(indices)
