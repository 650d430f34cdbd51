"""Spares PoCL the parsing of `opencl-c.h`, which takes longer than most kernels' own source.

That header declares over ten thousand overloads of built-in functions, and PoCL includes it in
every program. Defining its include guard leaves it out. The source is then given the header's own
declarations of the functions that it names, with all their overloads, so the code is the same.
"""

import functools
import importlib.util
import re
from pathlib import Path

import pyopencl as cl

from . import pocl

_GUARD = "_OPENCL_H_"
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_ITEM = re.compile(r"#[^\n]*|[^#;\s][^#;]*;")
"""Matches one preprocessor directive, or one declaration, in the header `opencl-c.h`."""
_FUNCTION = re.compile(r"(\w+)\s*\((?!\()")


def trimmed(device: cl.Device, source: str, flags: list[str]) -> tuple[str, list[str]]:
    """Return (source, flags) changed so that PoCL skips `opencl-c.h`, and so compiles sooner.

    The source gains the declarations of just the built-ins that it names, so a name that a macro
    pastes together is not declared. Both are unchanged except on the PoCL from PyPI, whose header
    can be found.
    """
    if not (pocl.is_pocl(device) and device.driver_version.startswith("3.0") and _items()):
        return source, flags
    named = {"", *re.findall(r"\w+", source)}
    declarations = [text for name, text in _items() if name in named]
    text = "\n".join([f"#undef {_GUARD}", *declarations, "#line 1", source])
    return text, [*flags, f"-D{_GUARD}"]


@functools.cache
def _items() -> list[tuple[str, str]]:
    """Split PoCL's `opencl-c.h` into directives and declarations, as (function name or "", text).

    They are in the header's order. The list is empty if the header is not found.
    """
    package = importlib.util.find_spec("pocl_binary_distribution")
    if not (package and package.origin):
        return []
    path = Path(package.origin).parent / ".libs/share/pocl/include/opencl-c.h"
    if not path.exists():
        return []
    text = _COMMENT.sub("", path.read_text(encoding="utf-8")).replace("\\\n", "")
    items = []
    for item in _ITEM.findall(text):
        # PoCL has by now included the other headers, and enabled every extension.
        if not item.startswith(("#include", "#pragma")):
            function = None if item.startswith("#") else _FUNCTION.search(item)
            items.append((function[1] if function else "", item))
    return items
