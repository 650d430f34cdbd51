"""What a backend says about itself."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..errors import OptionError, suggest

API_VERSION = (1, 1)
"""The plugin API that this engine offers. A later minor version only adds to it."""

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class Option:
    """A setting that users give as `options={"backend": {"name": value}}`."""

    name: str
    type: type
    default: Any
    help: str
    choices: Sequence[Any] = field(default=(), kw_only=True)
    scope: Literal["model", "backend"] = field(default="model", kw_only=True)
    """Models share a backend context only if they agree on the options of scope "backend"."""
    required: bool = field(default=False, kw_only=True)
    """The backend cannot work without it, and is left out of the default list unless it is given.
    Since API version 1.1."""

    def check(self, value: object) -> Any:
        """Return `value` if it fits, or raise OptionError."""
        if value is self.default:
            return value
        if self.type is float and type(value) is int:
            value = float(value)
        if not isinstance(value, self.type) or (self.type is int and isinstance(value, bool)):
            raise OptionError(f"option {self.name!r} takes {self.type.__name__}, not {value!r}")
        if self.choices and value not in self.choices:
            hint = suggest(str(value), map(str, self.choices))
            raise OptionError(f"option {self.name!r} cannot be {value!r}. {hint}")
        return value


def parsed_option(option: Option, text: Any) -> Any:
    """The value that `text` spells. Anything that spells none is left for the option to refuse."""
    if not isinstance(text, str) or isinstance(text, option.type):
        return text
    if option.type is bool:
        return _BOOLEANS.get(text.lower(), text)
    try:
        return option.type(text) if option.type in (int, float, Path) else json.loads(text)
    except ValueError:
        return text


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """How the engine should treat a backend."""

    max_partition_layers: int | None = None
    """The most layers that one subgraph may hold."""
    skipped_passes: frozenset[str] = frozenset()
    """Names of optimizer passes that must not run on a model that may use this backend."""
    reads_constants_once: bool = False
    """It reads no constant's value after `create_workload`, other than through its buffers. A
    static model can then let go of the file's weights. Constants of up to 256 bytes stay."""
    dynamic_shapes: bool = False
    """It takes layers in which sizes are `backend_core.sizes.Size`, so that one workload serves a
    range of them. Any other backend sees plain integers, and is asked again when they change."""


@dataclass(frozen=True)
class BackendInfo:
    """A backend's identity."""

    id: str
    api_version: tuple[int, int]
    """The API that it was written against. Write the numbers out: (1, 0)."""
    description: str = field(default="", kw_only=True)
    priority: int = field(default=0, kw_only=True)
    """Higher comes earlier in the default order; ties go by id. `cl` has 100."""
    options: Sequence[Option] = field(default=(), kw_only=True)
    capabilities: Capabilities = field(default=Capabilities(), kw_only=True)


@dataclass(frozen=True)
class Instance:
    """One device of a backend. The first has the backend's id, and the others `id:1`, `id:2`."""

    description: str = ""
    device: Any = None
    """Anything that the backend wants back in `create_backend_context`."""
    driver: str = ""
    """The driver and its version, for reports."""
    is_gpu: bool = field(default=False, kw_only=True)
    """A Ray worker that was given no GPU does not open it."""


@dataclass(frozen=True)
class Support:
    """The answer to `is_layer_supported`. It is true for a yes."""

    supported: bool
    reason: str = ""

    @classmethod
    def yes(cls) -> Support:
        return cls(True)

    @classmethod
    def no(cls, reason: str) -> Support:
        """Refuse. Name the attribute or type at fault."""
        return cls(False, reason)

    def __bool__(self) -> bool:
        return self.supported
