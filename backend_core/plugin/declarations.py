"""The records in which a backend declares its identity, options, capabilities and devices."""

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
    """Declares a backend setting, given by users as `options={"backend": {"name": value}}`."""

    name: str
    type: type
    default: Any
    help: str
    choices: Sequence[Any] = field(default=(), kw_only=True)
    scope: Literal["model", "backend"] = field(default="model", kw_only=True)
    """Whether the option is set for each model, or belongs to the opened device ("backend").

    Options of scope "backend" go to `create_backend_context`, and models share a context only if
    they agree on them.
    """
    required: bool = field(default=False, kw_only=True)
    """Whether users must give this option. Unless they do, the backend is not chosen by default.

    Since API version 1.1.
    """

    def check(self, value: object) -> Any:
        """Return `value` if it has the right type and is a valid choice, or raise OptionError.

        An int is converted for a float option, and the default is always accepted.
        """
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
    """Convert command-line text to the option's type.

    Text that cannot be converted is returned unchanged, for `Option.check` to reject.
    """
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
    """A backend's limits and optional features, which change how the engine treats it.

    They are its largest partition, the optimizer passes to skip, whether the file's weights may be
    freed after loading, and whether it accepts symbolic sizes.
    """

    max_partition_layers: int | None = None
    """The most layers in one subgraph that the backend is given, or None for no limit."""
    skipped_passes: frozenset[str] = frozenset()
    """Names of optimizer passes that must not run on a model that may use this backend."""
    reads_constants_once: bool = False
    """A promise that, after `create_workload`, constants are read only from the bound `Buffers`.

    A static model can then free its host copy of the weights. Constants of up to 256 bytes are
    kept.
    """
    dynamic_shapes: bool = False
    """Whether the backend accepts symbolic sizes (`backend_core.sizes.Size`) in its layers.

    One workload then serves a range of shapes. Any other backend sees plain integers, and is asked
    again when they change.
    """


@dataclass(frozen=True)
class BackendInfo:
    """A backend's id, API version, description, priority, options and capabilities.

    The hook `backend_info` returns it.
    """

    id: str
    api_version: tuple[int, int]
    """The plugin API version that the backend was written for. Write it as a literal: (1, 0)."""
    description: str = field(default="", kw_only=True)
    priority: int = field(default=0, kw_only=True)
    """The backend's place in the default order: higher is earlier, ties go by id. `cl` has 100."""
    options: Sequence[Option] = field(default=(), kw_only=True)
    capabilities: Capabilities = field(default=Capabilities(), kw_only=True)


@dataclass(frozen=True)
class Instance:
    """Describes one device of a backend, as the hook `list_instances` returns it.

    Users select the first device by the backend's id, and the others by `id:1`, `id:2`.
    """

    description: str = ""
    device: Any = None
    """Any object that identifies the device to the backend's `create_backend_context`."""
    driver: str = ""
    """The driver and its version, for reports."""
    is_gpu: bool = field(default=False, kw_only=True)
    """Whether the device is a GPU. A Ray worker that was given no GPU does not open it."""


@dataclass(frozen=True)
class Support:
    """The answer to `is_layer_supported`. It is truthy if the backend accepts the layer."""

    supported: bool
    reason: str = ""

    @classmethod
    def yes(cls) -> Support:
        return cls(True)

    @classmethod
    def no(cls, reason: str) -> Support:
        """Refuse the layer. `reason` is shown to users, and should name the attribute or type."""
        return cls(False, reason)

    def __bool__(self) -> bool:
        return self.supported
