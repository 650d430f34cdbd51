"""Looks inside a loaded model. Reports, the command and the test kit use nothing else of it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..formats import Source
from ..frontend.metadata import FileMetadata
from ..graph.builder.assembly import Folder
from ..graph.builder.network import Network
from ..graph.constant import Array
from ..graph.tensor import Tensor, TensorSpec
from ..limits import Limits
from ..optimizer.passes.folding import Folding
from .load import open_model
from .loaded_network import LoadedNetwork
from .model import Model
from .plan.plan import Plan
from .selection import OptimizedNetwork, Selection

OnStage = Callable[[OptimizedNetwork, Mapping[Tensor, Array]], object]
"""Is shown each network that a run is about to compute, with its inputs and variables."""


def constant_folder(selection: Selection) -> Folder:
    """What evaluates a layer on constants, as the optimizer would for these backends."""
    return Folding(selection._session.backends, Limits()).fold


class Inspector:
    """A view of one model's plans. It changes nothing in the model."""

    def __init__(self, model: Model):
        self.model = model
        self.selection = Selection(model._session)
        self._networks = weakref.WeakKeyDictionary[Plan, OptimizedNetwork]()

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

    def networks(self) -> list[OptimizedNetwork]:
        """The stages of this thread's last run that are still loaded, or else the only plan's."""
        loaded = {plan.summary: plan for plan in list(self.model._session.plans)}
        plans = (loaded.get(summary) for summary in self.model._last_plans())
        return [self._network(plan) for plan in plans if plan]

    def run(self, inputs: Mapping[str, Any], on_stage: OnStage) -> dict[str, Array]:
        """Like `Model.run`. A plan that runs again is shown as the same network."""

        def show(plan: Plan, values: Mapping[str, Array]) -> None:
            on_stage(self._network(plan), {x: values[name] for name, x in plan.inputs.items()})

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

    def _network(self, plan: Plan) -> OptimizedNetwork:
        if plan not in self._networks:
            self._networks[plan] = OptimizedNetwork(self.selection, plan.partitioned)
        return self._networks[plan]
