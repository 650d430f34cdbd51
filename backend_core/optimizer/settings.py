"""What the user asks of the optimizer."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, TypedDict

from ..errors import OptionError, suggest
from ..graph.layer import AnyLayer
from ..graph.layers.base import Descriptor
from ..limits import Limits

Selector = str | type[Descriptor]
"""A layer's or file node's name, a pattern such as "head/*", or a type or its name."""


class OptimizerOptions(TypedDict, total=False):
    """The keywords of `optimize`, which `load` takes too."""

    pin: Mapping[Selector, str]
    """Layers that must run on a given backend. The first selector that matches a layer counts."""
    exclude: Mapping[str, Collection[Selector]]
    """For a backend, the layers to keep off it."""
    passes: bool
    """False leaves out the backend-neutral rewrites."""
    late_failure: Literal["replace", "error"]
    """What to do when a backend fails on a layer that it accepted."""
    limits: Limits


@dataclass(frozen=True)
class Constraint:
    """What the user said about one layer."""

    pin: str | None = None
    excluded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Settings:
    """`OptimizerOptions`, checked and with defaults."""

    pin: Mapping[Selector, str] = field(default_factory=dict)
    exclude: Mapping[str, Collection[Selector]] = field(default_factory=dict)
    passes: bool = True
    late_failure: Literal["replace", "error"] = "replace"
    limits: Limits = field(default_factory=Limits)

    @classmethod
    def of(cls, options: OptimizerOptions, backends: Sequence[str]) -> Settings:
        for name in options:
            if name not in (known := OptimizerOptions.__annotations__):
                raise OptionError(f"unknown keyword {name!r}. {suggest(name, known)}")
        settings = cls(**options)
        if settings.late_failure not in ("replace", "error"):
            raise OptionError(
                f"late_failure is 'replace' or 'error', not {settings.late_failure!r}"
            )
        if not isinstance(settings.pin, Mapping) or not isinstance(settings.exclude, Mapping):
            raise OptionError("pin maps layers to a backend, and exclude a backend to layers")
        for backend in (*settings.pin.values(), *settings.exclude):
            if backend not in backends:
                raise OptionError(f"{backend!r} is not among the chosen backends {list(backends)}")
        if any(isinstance(chosen, str | type) for chosen in settings.exclude.values()):
            raise OptionError("exclude takes a list of layers for each backend")
        return settings

    def constraint(self, layer: AnyLayer) -> Constraint:
        if not self.pin and not self.exclude:
            return _FREE
        pin = next((to for selector, to in self.pin.items() if _matches(selector, layer)), None)
        excluded = (
            backend
            for backend, selectors in self.exclude.items()
            if any(_matches(selector, layer) for selector in selectors)
        )
        return Constraint(pin, frozenset(excluded))

    def check_selectors(self, layers: Iterable[AnyLayer], other_names: Iterable[str] = ()) -> None:
        """A name or pattern that matches nothing is a typing mistake."""
        selectors = [*self.pin, *(s for chosen in self.exclude.values() for s in chosen)]
        if not selectors:
            return
        names = dict.fromkeys([*other_names, *_type_names()])
        names.update((name, None) for layer in layers for name in (layer.name, *layer.origins))
        for selector in selectors:
            if isinstance(selector, type):
                continue
            if not isinstance(selector, str):
                raise OptionError(f"a layer is chosen by name, pattern or type, not {selector!r}")
            if selector not in names and not any(fnmatchcase(name, selector) for name in names):
                raise OptionError(f"no layer matches {selector!r}. {suggest(selector, names)}")


_FREE = Constraint()


def _matches(selector: Selector, layer: AnyLayer) -> bool:
    if isinstance(selector, type):
        return isinstance(layer.descriptor, selector)
    names = (layer.name, *layer.origins)
    if selector in names or selector == layer.type:
        return True
    is_pattern = isinstance(selector, str) and ("*" in selector or "?" in selector)
    return is_pattern and any(fnmatchcase(name, selector) for name in names)


def _type_names() -> list[str]:
    kinds = [Descriptor]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return [kind.__name__ for kind in kinds]
