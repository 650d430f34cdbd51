"""Looks inside a loaded model. Reports, the command and the test kit use nothing else of it."""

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
"""Is shown each network that a run is about to compute, with its inputs and variables."""


def constant_folder(selection: Selection) -> Folder:
    """What evaluates a layer on constants, as the optimizer would for these backends."""
    return Folding(selection._session.backends, Limits()).fold


class Inspector:
    """A view of one model's plans."""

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
        """Whether the model has one plan for all inputs. Any other is planned by its runs."""
        return self.model._only_plan() is not None

    @property
    def file(self) -> FileMetadata:
        return self.model._file

    @property
    def defaults(self) -> Mapping[str, TensorSpec]:
        """The initializers that a run may override."""
        return self.model._imported.defaults

    @property
    def fixed_sizes(self) -> Mapping[str, int]:
        """By a dimension's name, the size that `shapes=` gave it in some input."""
        return self.model._imported.fixed_sizes

    def networks(self) -> list[OptimizedNetwork]:
        """The stages of this thread's last run that are still loaded, or else the only plan's.

        Each has the plain sizes of that run.
        """
        return [self._network(plan, sizes) for plan, sizes in self._last_plans()]

    def guards(self) -> list[Guard]:
        """What must hold for another run to use the plans of this thread's last one."""
        entries = (self.model._specializer.cache.holding(plan) for plan, _ in self._last_plans())
        guards = (guard for entry in entries if entry for guard in entry.specialization.guards())
        return list(dict.fromkeys(guards))

    def assume_sizes_vary(self) -> None:
        """Have the next plans hold for ranges of sizes, as they would once each had changed."""
        self.model._specializer.history.assume_all_vary = True

    def run(self, inputs: Mapping[str, Any], on_stage: OnStage) -> dict[str, Array]:
        """Like `Model.run`. A plan that runs again at the same sizes is the same network."""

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
        """Load layers of the model with no passes, placed as its own are or else all on `pin`."""
        session, settings = self.model._session, self.model._specializer.settings
        settings = replace(settings, passes=False)
        if pin:
            settings = replace(settings, pin={"*": pin}, exclude={})
        return LoadedNetwork(session.optimize(network, settings), session)

    def _last_plans(self) -> list[tuple[Plan, SizeValues]]:
        loaded = {plan.summary: plan for plan in list(self.model._session.plans)}
        used = self.model._last_plans().items()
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
