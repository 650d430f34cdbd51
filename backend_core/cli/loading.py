"""The flags that choose backends, and that say how to load a model."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..errors import BackendError, BackendUnavailableError, OptionError, suggest
from ..limits import Limits
from ..plugin.declarations import Option, parsed_option
from ..registry.backend import REMOTE
from ..runtime.load import load
from ..runtime.model import Model
from ..runtime.runtime import Runtime
from ..testing.locating import load_plugin, resolve
from ..worker.routing import routed_ids, routed_options
from .output import Output

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX or TFLite file, or hf://owner/repo/file.")
]
Many = list[str] | None
RemoteFlag = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND",
        help="Run the backends on the worker that this starts, as in "
        "'ssh board backend-core worker'. ref stays here, unless it is the only one.",
        show_default=False,
    ),
]


def flag(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


@dataclass(frozen=True, kw_only=True)
class PluginFlags:
    """The flag `--plugin`, which adds backends that are not installed, from files or modules."""

    plugin: Annotated[
        Many, flag(metavar="[ID=]FILE|MODULE", help="Add a backend that is not installed.")
    ] = None

    def runtime(self, kind: type[Runtime] = Runtime) -> Runtime:
        """Create a runtime with the `--plugin` backends registered. The caller must close it."""
        try:
            return kind([load_plugin(name) for name in self.plugin or ()])
        except BackendError as error:
            raise BackendError(f"{error}. --plugin ID=FILE gives one another id") from error


@dataclass(frozen=True, kw_only=True)
class BackendFlags(PluginFlags):
    """The flags that choose backends and set their options."""

    backend: Annotated[
        Many,
        flag("--backend", "-b", metavar="ID,...", help="Backends in order of preference."),
    ] = None
    option: Annotated[
        Many,
        flag("--option", "-o", metavar="ID.NAME=VALUE", help="Set one, as in cl.fp16=true."),
    ] = None
    remote: RemoteFlag = None

    @property
    def backends(self) -> list[str] | None:
        """The ids from every `--backend`, or None for the default.

        With `--remote`, they are the ids that run those backends on the worker, as "remote@cl".
        """
        return (self._named or None) if self.remote is None else routed_ids(self._named)

    def id_of(self, name: str) -> str:
        """Return the id for a `--backend` name: itself, or "remote@name" if a worker runs it."""
        return dict(zip(self._named, self.backends or (), strict=False)).get(name, name)

    @property
    def _named(self) -> list[str]:
        return [name.strip() for ids in self.backend or () for name in ids.split(",")]

    def options(self, runtime: Runtime) -> dict[str, dict[str, Any]]:
        """Parse the `--option` flags into {backend id: {name: typed value}}, for `load`."""
        options: dict[str, dict[str, Any]] = {}
        for text in self.option or ():
            key, equals, value = text.partition("=")
            backend, _, name = key.rpartition(".")
            if not (backend and name and equals):
                raise OptionError(f"--option takes ID.NAME=VALUE, as in cl.fp16=true, not {text!r}")
            if self.remote is not None and backend not in (REMOTE, *(self.backends or ())):
                # Only the worker knows the types of its backends' options.
                options.setdefault(backend, {})[name] = value
                continue
            declared = {option.name: option for option in _declared(runtime, backend)}
            if name not in declared:
                hint = suggest(name, declared)
                raise OptionError(f"backend {backend!r} has no option {name!r}. {hint}")
            options.setdefault(backend, {})[name] = parsed_option(declared[name], value)
        if self.remote is None:
            return options
        return routed_options(self.remote, self.backends or (), options)


@dataclass(frozen=True, kw_only=True)
class LoadFlags(BackendFlags):
    """The flags that stand for the keywords of `load`, and a method to load a model with them."""

    pin: Annotated[
        Many, flag(metavar="LAYERS=ID", help="Run a name, pattern or type on that backend.")
    ] = None
    exclude: Annotated[
        Many, flag(metavar="ID=LAYERS", help="Keep a name, pattern or type off that backend.")
    ] = None
    placement: Annotated[
        Literal["preference", "fastest"],
        typer.Option(help="Place layers by the order of the backends, or by measured time."),
    ] = "preference"
    shape: Annotated[
        Many, flag(metavar="NAME=SIZES", help="Fix a shape or a dimension: x=1,3,224,224, batch=2.")
    ] = None
    signature: Annotated[str | None, flag(metavar="NAME", help="The TFLite signature to run.")] = (
        None
    )
    programs: Annotated[
        Path | None, flag(metavar="FILE", help="Compiled programs from `run --save-programs`.")
    ] = None
    limit: Annotated[
        Many, flag(metavar="NAME=NUMBER", help="Change a limit, as in loop_trips=100.")
    ] = None

    def keywords(self, runtime: Runtime) -> dict[str, Any]:
        """All the keyword arguments of `load` that these flags stand for."""
        exclude: dict[str, list[str]] = {}
        for text in self.exclude or ():
            backend, layers = _pair(text.partition("="), "--exclude takes ID=LAYERS")
            exclude.setdefault(self.id_of(backend), []).append(layers)
        pins = (_pair(text.rpartition("="), "--pin takes LAYERS=ID") for text in self.pin or ())
        return {
            "runtime": runtime,
            "backends": self.backends,
            "options": self.options(runtime),
            "shapes": dict(map(_shape, self.shape or ())),
            "signature": self.signature,
            "programs": self.programs,
            "pin": {layers: self.id_of(backend) for layers, backend in pins},
            "exclude": exclude,
            "placement": self.placement,
            "limits": Limits(**dict(map(_limit, self.limit or ()))),
        }

    @contextmanager
    def load(self, source: str, out: Output, **overrides: Any) -> Iterator[Model]:
        """Load a model in a runtime of its own, showing progress."""
        with self.runtime() as runtime:
            with out.working(f"Loading {Path(source).name}"):
                model = load(source, **self.keywords(runtime) | overrides)
            yield model


def under_test(
    backend: str, settings: Many, remote: str | None
) -> tuple[str, Mapping[str, object]]:
    """Return (backend, options) for a command that tests one backend, such as `conform`.

    `settings` are its `--option` values, as "NAME=VALUE" or "ID.NAME=VALUE". With `remote`, a
    command that starts a worker on another machine, the result selects the backend there.
    """
    if not (settings := settings or []) and remote is None:
        return backend, {}
    if malformed := [text for text in settings if "=" not in text]:
        raise OptionError(f"--option takes NAME=VALUE, not {malformed[0]!r}")
    with Runtime() as runtime:
        if remote is not None:
            known = (f"{backend}.", f"{REMOTE}.")
            named = [text if text.startswith(known) else f"{backend}.{text}" for text in settings]
            flags = BackendFlags(backend=[backend], option=named, remote=remote)
            return flags.id_of(backend), flags.options(runtime)[flags.id_of(backend)]
        plugin = resolve(backend)
        name = plugin if isinstance(plugin, str) else runtime.register(plugin)
        named = [f"{name}.{text.removeprefix(f'{name}.')}" for text in settings]
        return backend, BackendFlags(option=named).options(runtime)[name]


def _declared(runtime: Runtime, backend: str) -> Sequence[Option]:
    (status,) = runtime.backends(backend)
    if status.info is None:
        raise BackendUnavailableError(status.problem)
    return status.info.options


def _pair(parts: tuple[str, str, str], usage: str) -> tuple[str, str]:
    if not all(parts):
        raise OptionError(f"{usage}, not {''.join(parts)!r}")
    return parts[0], parts[2]


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = [part for part in re.split(r"[x,\s]+", sizes.strip("[]()")) if part]
    if not name or not all(part.isdecimal() for part in parts):
        raise OptionError(f"--shape takes NAME=SIZES, as in x=1,3,224,224 or batch=2, not {text!r}")
    return name, tuple(map(int, parts))


def _limit(text: str) -> tuple[str, int]:
    name, number = _pair(text.partition("="), "--limit takes NAME=NUMBER")
    if name not in (known := [field.name for field in dataclasses.fields(Limits)]):
        raise OptionError(f"there is no limit {name!r}. {suggest(name, known)}")
    if not number.isdecimal():
        raise OptionError(f"the limit {name} takes a whole number, not {number!r}")
    return name, int(number)
