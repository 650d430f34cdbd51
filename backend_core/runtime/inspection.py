"""Inspection of a loaded model: the only access that reports, the CLI and the test kit use."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..formats import Source
from ..frontend.metadata import FileMetadata
from ..graph.builder.assembly import Folder
from ..graph.builder.network import Network
from ..graph.constant import Array
from ..graph.instantiation import Instantiation
from ..graph.tensor import Tensor, TensorSpec
from ..limits import Limits
from ..optimizer.partition.partitioner import PartitionedGraph
from ..optimizer.partition.substitution import Partition, Task
from ..optimizer.passes.folding import Folding
from ..sizes.guards import Guard
from ..sizes.values import SizeValues
from .load import open_model
from .loaded_network import LoadedNetwork
from .model import Model
from .plan.plan import Plan
from .selection import OptimizedNetwork, Selection

_KEPT_SIZES = 16

OnStage = Callable[[OptimizedNetwork, Mapping[Tensor, Array]], object]
"""A callback that gets each network a run is about to compute, with its inputs and variables."""


def constant_folder(selection: Selection) -> Folder:
    """Return the constant-folding function that the optimizer would use with these backends."""
    return Folding(selection._session.backends, Limits()).fold


class Inspector:
    """Gives tools access to a model's insides: its optimized graphs, guards and file metadata.

    It can also run the model with a callback for each stage, and load some of its layers alone.
    """

    def __init__(self, model: Model):
        self.model = model
        self.selection = Selection(model._session)
        self._networks = weakref.WeakKeyDictionary[Plan, dict[Hashable, OptimizedNetwork]]()

    @classmethod
    def load(
        cls, source: Source | Network, backends: Sequence[object], **keywords: Any
    ) -> Inspector:
        """Load a model that keeps its weights, which `load_part` needs. Keywords are `load`'s."""
        return cls(open_model(source, backends, keywords.pop("options", None), True, **keywords))

    @property
    def is_static(self) -> bool:
        """Whether the model has one plan for all inputs, rather than plans made as it runs."""
        return self.model._only_plan() is not None

    @property
    def file(self) -> FileMetadata:
        return self.model._file

    @property
    def defaults(self) -> Mapping[str, TensorSpec]:
        """The specs of the initializers that a run may override, by name."""
        return self.model._imported.defaults

    @property
    def fixed_sizes(self) -> Mapping[str, int]:
        """The sizes that `load(shapes=...)` gave to symbolic dimensions, by dimension name."""
        return self.model._imported.fixed_sizes

    def networks(self) -> list[OptimizedNetwork]:
        """Return the optimized networks that this thread's last run executed, at concrete sizes.

        A model has several if data decides its shapes or control flow. Any that has since been
        unloaded is left out. Before any run, a static model returns its only network.
        """
        return [self._network(plan, sizes) for plan, sizes in self._last_plans()]

    def guards(self) -> list[Guard]:
        """Return the conditions on inputs under which the last run's plans can be reused."""
        entries = (self.model._specializer.cache.holding(plan) for plan, _ in self._last_plans())
        guards = (guard for entry in entries if entry for guard in entry.specialization.guards())
        return list(dict.fromkeys(guards))

    def assume_sizes_vary(self) -> None:
        """Make later plans cover ranges of sizes, as if every size had been seen to vary."""
        self.model._specializer.history.assume_all_vary = True

    def run(self, inputs: Mapping[str, Any], on_stage: OnStage) -> dict[str, Array]:
        """Run like `Model.run`, calling `on_stage(network, inputs)` before each plan executes.

        A plan that runs again at the same sizes is passed as the same network object.
        """

        def show(plan: Plan, sizes: SizeValues, values: Mapping[str, Array]) -> None:
            network = self._network(plan, sizes)
            signature = network._partitioned.signature
            tensors = {**signature.inputs, **{n: v.tensor for n, v in signature.variables.items()}}
            on_stage(network, {x: np.asarray(values[name]) for name, x in tensors.items()})

        model = self.model
        run = model._caller.context()
        run.on_stage = show
        return model._caller.call(model._compute, model._checked(inputs), None, run)

    def load_part(self, network: Network, pin: str = "") -> LoadedNetwork:
        """Load a network of some of the model's layers, without the optimizer's passes.

        It is placed by the model's settings, or wholly on the backend whose id is `pin`.
        """
        session, settings = self.model._session, self.model._specializer.settings
        settings = replace(settings, passes=False)
        if pin:
            settings = replace(settings, pin={"*": pin}, exclude={})
        return LoadedNetwork(session.optimize(network, settings), session)

    def _last_plans(self) -> list[tuple[Plan, SizeValues]]:
        loaded = {plan.summary: plan for plan in list(self.model._session.plans)}
        used = [(x.original or x, sizes) for x, sizes in self.model._last_plans().items()]
        return [(loaded[summary], sizes) for summary, sizes in used if summary in loaded]

    def _network(self, plan: Plan, sizes: SizeValues) -> OptimizedNetwork:
        known = self._networks.setdefault(plan, {})
        if sizes.symbols not in known:
            if len(known) >= _KEPT_SIZES:
                del known[next(iter(known))]
            plain = Instantiation(sizes.of, classes=(PartitionedGraph, Partition, Task))
            partitioned = plain(plan.partitioned) if sizes.symbols else plan.partitioned
            known[sizes.symbols] = OptimizedNetwork(self.selection, partitioned)
        return known[sizes.symbols]
