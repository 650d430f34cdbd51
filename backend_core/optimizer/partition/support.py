"""Asks backends whether they take a layer, whole or decomposed, and remembers their answers."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from ...errors import BackendError
from ...graph.builder.assembly import Folder
from ...graph.graph import Graph
from ...graph.instantiation import Instantiation
from ...graph.layer import AnyLayer, Layer
from ...plugin.declarations import Support
from ...registry.backend import Backend
from ..settings import Constraint, OptimizerSettings
from .decomposition import decompose

_REMEMBERED_SIZES = 1024

EXCLUDED = "kept off this backend by `exclude`"


@dataclass(frozen=True)
class LateFailure:
    """A backend's error in optimizing or compiling layers that it had reported as supported."""

    backend: Backend
    layers: Sequence[AnyLayer]
    error: BackendError


Withdrawn = Mapping[tuple[Backend, AnyLayer], Support]
"""By (backend, layer), a refusal for each layer that the backend accepted and then failed on."""


class SupportQueries:
    """Asks backends whether they support layers, and caches each answer and decomposition."""

    def __init__(self, settings: OptimizerSettings, fold: Folder, plain: Instantiation):
        self._settings, self._fold, self._plain = settings, fold, plain
        self._for_one_size: list[tuple[Backend, AnyLayer, Graph, AnyLayer]] = []
        """The support queries that a backend without `dynamic_shapes` answered at concrete sizes.

        Each is (backend, symbolic layer, its graph, the concrete layer that the backend saw).
        """
        self._verdicts: dict[Hashable, AnyLayer | None] = {}
        self._answers: dict[tuple[Backend, AnyLayer], Support] = {}
        self._decompositions: dict[AnyLayer, Graph | None] = {}

    def offer(
        self,
        backend: Backend,
        layer: AnyLayer,
        graph: Graph,
        rule: Constraint,
        withdrawn: Withdrawn,
        depth: int = 0,
    ) -> list[AnyLayer] | str:
        """Return the layers that `backend` would run for `layer`, or its reason for refusing.

        They are the layer itself if the backend accepts it, or else its recursive decomposition.
        `rule` holds the user's exclusions, and `withdrawn` overrides the backend's answer for
        layers that it has since failed on.
        """
        if backend.id in rule.excluded or backend.id in self._settings.constraint(layer).excluded:
            return EXCLUDED
        key = (backend, layer)
        if (answer := withdrawn.get(key, self._answers.get(key))) is None:
            shown, around = layer, graph
            if not backend.capabilities.dynamic_shapes:
                shown, around = self._plain((layer, graph))
            if shown is not layer:
                self._for_one_size.append((backend, layer, graph, shown))
            answer = self._answers[key] = _ask(backend, shown, around)
        if answer:
            return [layer]
        if (decomposition := self.decomposition(layer, depth)) is None:
            return answer.reason
        taken: list[AnyLayer] = []
        for simpler in decomposition:
            if isinstance(
                part := self.offer(backend, simpler, decomposition, rule, withdrawn, depth + 1), str
            ):
                return f"{answer.reason}; decomposed: {part}"
            taken += part
        return taken

    @property
    def depend_on_sizes(self) -> bool:
        """Whether any backend's answer may change with the symbolic sizes.

        That is so if one without `dynamic_shapes` was asked about a layer at concrete sizes only.
        """
        return bool(self._for_one_size)

    def changed_answer(self, plain: Instantiation, key: Hashable) -> AnyLayer | None:
        """Return the first layer on which a backend's answer changes at new sizes, or None.

        `plain` replaces the symbolic sizes by the new ones. Only backends without `dynamic_shapes`
        are asked again. Recent results are cached under `key`, which identifies the sizes.
        """
        if (verdict := self._verdicts.get(key, self)) is self:
            changed = (
                layer
                for backend, layer, graph, before in self._for_one_size
                if (shown := plain(layer)) is not before
                and bool(_ask(backend, shown, plain(graph))) != bool(self._answers[backend, layer])
            )
            verdict = next(changed, None)
            if len(self._verdicts) >= _REMEMBERED_SIZES:
                self._verdicts = {}
            self._verdicts[key] = verdict
        return verdict if isinstance(verdict, Layer) else None

    def decomposition(self, layer: AnyLayer, depth: int) -> Graph | None:
        """Return the layer's cached decomposition into simpler layers, or None if it has none."""
        if layer not in self._decompositions:
            self._settings.limits.check("nesting", depth, f"decomposing layer {layer.name!r}")
            self._decompositions[layer] = decompose(layer, self._fold)
        return self._decompositions[layer]


def _ask(backend: Backend, layer: AnyLayer, graph: Graph) -> Support:
    answer: Support = backend.call(
        "is_layer_supported", Support, required=True, layer=layer, graph=graph
    )
    return answer
