"""The optimizer's options, with their defaults and validation."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, TypedDict

from ..errors import OptionError, suggest
from ..graph.layer import AnyLayer
from ..graph.layers.base import Descriptor
from ..limits import Limits

Selector = str | type[Descriptor]
"""How `pin` and `exclude` name layers.

It is a layer's or node's name, a glob such as "head/*", a layer type, or that type's name.
"""


class OptimizerOptions(TypedDict, total=False):
    """The keywords of `optimize`, which `load` takes too."""

    pin: Mapping[Selector, str]
    """Maps layers, by name, pattern or type, to the id of the backend that must run them.

    The first entry that matches a layer counts.
    """
    exclude: Mapping[str, Collection[Selector]]
    """Maps a backend's id to the layers that must not run on it."""
    placement: Literal["preference", "fastest"]
    """Whether each layer goes to the first backend that accepts it, or timings decide."""
    passes: bool
    """Whether to run the backend-neutral optimization passes, as is the default."""
    late_failure: Literal["replace", "error"]
    """When a backend fails on a layer that it accepted: place the layer elsewhere, or raise."""
    limits: Limits


_CHOICES = {
    "placement": ("preference", "fastest"),
    "passes": (True, False),
    "late_failure": ("replace", "error"),
}


@dataclass(frozen=True)
class Constraint:
    """The backend that the user pinned one layer to, and those that it is excluded from."""

    pin: str | None = None
    excluded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class OptimizerSettings:
    """The optimizer's keyword options, such as `pin`, validated and with defaults filled in."""

    pin: Mapping[Selector, str] = field(default_factory=dict)
    exclude: Mapping[str, Collection[Selector]] = field(default_factory=dict)
    placement: Literal["preference", "fastest"] = "preference"
    passes: bool = True
    late_failure: Literal["replace", "error"] = "replace"
    limits: Limits = field(default_factory=Limits)

    @classmethod
    def of(cls, options: OptimizerOptions, backends: Sequence[str]) -> OptimizerSettings:
        for name in options:
            if name not in (known := OptimizerOptions.__annotations__):
                raise OptionError(f"unknown keyword {name!r}. {suggest(name, known)}")
        settings = cls(**options)
        for name, (first, second) in _CHOICES.items():
            if (value := getattr(settings, name)) not in (first, second):
                raise OptionError(f"{name} is {first!r} or {second!r}, not {value!r}")
        if not isinstance(settings.pin, Mapping) or not isinstance(settings.exclude, Mapping):
            raise OptionError("pin maps layers to a backend, and exclude a backend to layers")
        for backend in (*settings.pin.values(), *settings.exclude):
            if backend not in backends:
                raise OptionError(f"{backend!r} is not among the chosen backends {list(backends)}")
        for chosen in settings.exclude.values():
            if isinstance(chosen, str) or not isinstance(chosen, Collection):
                raise OptionError(f"exclude takes a list of layers for a backend, not {chosen!r}")
        for selector in settings._selectors():
            is_type = isinstance(selector, type) and issubclass(selector, Descriptor)
            if not is_type and not isinstance(selector, str):
                raise OptionError(f"a layer is chosen by name, pattern or type, not {selector!r}")
        return settings

    def constraint(self, layer: AnyLayer) -> Constraint:
        if not self.pin and not self.exclude:
            return _FREE
        first = self._pins.first_match(layer)
        excluded = (name for name, kept in self._excluded.items() if kept.first_match(layer))
        return Constraint(self.pin[first] if first else None, frozenset(excluded))

    def check_selectors(self, layers: Iterable[AnyLayer], other_names: Iterable[str] = ()) -> None:
        """Raise OptionError for a name or pattern in `pin` or `exclude` that matches no layer."""
        if not (texts := [text for text in self._selectors() if isinstance(text, str)]):
            return
        names = dict.fromkeys([*other_names, *_type_names()])
        names.update((name, None) for layer in layers for name in (layer.name, *layer.origins))
        for text in texts:
            if text not in names and not (_is_pattern(text) and _any_fits(names, text)):
                raise OptionError(f"no layer matches {text!r}. {suggest(text, names)}")

    def _selectors(self) -> list[Selector]:
        return [*self.pin, *(selector for chosen in self.exclude.values() for selector in chosen)]

    @cached_property
    def _pins(self) -> _Selectors:
        return _Selectors(self.pin)

    @cached_property
    def _excluded(self) -> dict[str, _Selectors]:
        return {backend: _Selectors(chosen) for backend, chosen in self.exclude.items()}


_FREE = Constraint()


class _Selectors:
    """Finds the first selector (a layer name, glob or type) in a list that matches a layer.

    Names and types are looked up in a dict, so only globs are tried one by one.
    """

    def __init__(self, selectors: Iterable[Selector]):
        self._ranks = {selector: rank for rank, selector in enumerate(selectors)}
        self._patterns = [
            text for text in self._ranks if isinstance(text, str) and _is_pattern(text)
        ]

    def first_match(self, layer: AnyLayer) -> Selector | None:
        names = (layer.name, *layer.origins)
        keys: list[Selector] = [*names, layer.type, *type(layer.descriptor).__mro__]
        keys += [pattern for pattern in self._patterns if _any_fits(names, pattern)]
        matches = (key for key in keys if key in self._ranks)
        return min(matches, key=self._ranks.__getitem__, default=None)


def _is_pattern(text: str) -> bool:
    return "*" in text or "?" in text


def _any_fits(names: Iterable[str], pattern: str) -> bool:
    """Whether any name matches the glob `pattern`. Brackets are literal, being common in names."""
    literal = pattern.replace("[", "[[]")
    return any(fnmatchcase(name, literal) for name in names)


def _type_names() -> list[str]:
    kinds = [Descriptor]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return [kind.__name__ for kind in kinds]
