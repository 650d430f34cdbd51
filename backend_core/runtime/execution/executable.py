"""`Executable`: a compiled plan that is bound to actual buffers, and so can run."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...graph.constant import Array
from ...graph.instantiation import Instantiation
from ...graph.tensor import Shape, Tensor
from ...memory.handles import TensorHandle
from ...optimizer.partition.substitution import Task
from ...plugin.workload import Step
from ...sizes.values import NO_SIZES, SizeValues
from .ports import Port
from .resident import ResidentArray, ResidentPool
from .resizing import Resizer
from .steps import Observer, StepGroup, blame


@dataclass
class Executable:
    """Runs one plan on fixed buffers: writes the inputs, calls each step, and reads the outputs.

    The steps are those of the layers, and the waits and copies between backends.
    """

    resizer: Resizer
    residents: ResidentPool
    groups: list[StepGroup] = field(default_factory=list)
    """The steps, grouped by task or copy, which a profiler or debugger runs one by one."""
    schedule: list[tuple[StepGroup, Step | None]] = field(default_factory=list)
    """The order of execution: (group, None) runs a group, (group, wait) waits for its stream."""
    inputs: list[Port] = field(default_factory=list)
    names: dict[str, None] = field(default_factory=dict)
    """The names of the outputs that a run returns, in order."""
    downloads: list[tuple[Port, Shape]] = field(default_factory=list)
    unfinished: list[StepGroup] = field(default_factory=list)
    """One group of steps for each stream that a run must wait for before it returns."""
    visible: list[tuple[Port, Shape]] = field(default_factory=list)
    """The (port, shape) of each output in host-addressable memory, which needs no download."""
    fixed: list[tuple[str, Tensor]] = field(default_factory=list)
    """The (name, tensor) of each output that is constant or empty, and so is not computed."""
    passed: list[tuple[str, str]] = field(default_factory=list)
    """(output, input) names for the outputs that pass an input through unchanged."""
    _steps: list[Step] = field(default_factory=list)

    def flatten(self) -> None:
        """Rebuild the flat list of steps. Call this whenever a group's steps are replaced."""
        self._steps = [step for _, step in self._owned_steps()]

    def resize(self, sizes: SizeValues) -> None:
        """Update the steps for a run's symbolic sizes. The buffers must already be big enough."""
        interrupted = self.resizer.sizes is None
        if self.resizer.resize(sizes) or interrupted:
            self.flatten()

    def run(
        self, inputs: Mapping[str, Array], observer: Observer | None, resident: Collection[str]
    ) -> dict[str, Array]:
        """Run on validated inputs, and return the outputs by name.

        Outputs named in `resident` stay on their device. An `observer`, such as the profiler, is
        given each group of steps to run. After an exception, the caller must drain the streams.
        """
        sizes = self.resizer.sizes
        assert sizes
        outputs: dict[str, Array] = self.names.copy()  # type: ignore[assignment]
        if observer:
            self._observe(inputs, outputs, sizes, resident, observer)
        else:
            self._compute(inputs, outputs, sizes, resident)
        for port, shape in self.visible:
            outputs[port.name] = port.read(shape if sizes is NO_SIZES else sizes.shape(shape))
        for name, x in self.fixed:
            outputs[name] = (
                x.value.copy() if x.constant else np.empty(sizes.shape(x.shape), x.dtype)
            )
        for name, source in self.passed:
            stays = name in resident and type(inputs[source]) is ResidentArray  # type: ignore[comparison-overlap]
            outputs[name] = inputs[source] if stays else np.array(inputs[source])
        return outputs

    def _compute(
        self,
        inputs: Mapping[str, Array],
        outputs: dict[str, Array],
        sizes: SizeValues,
        resident: Collection[str],
    ) -> None:
        group = step = None
        try:
            for port in self.inputs:
                group = port.group
                port.write(inputs[port.name])
            for step in self._steps:
                step()
            step = group = None
            for port, shape in self.downloads:
                group = port.group
                self._download(port, sizes.shape(shape), outputs, resident)
            for group in self.unfinished:
                group.stream.finish()
        except Exception as error:
            if step is not None:
                group = next(owner for owner, own in self._owned_steps() if own is step)
            raise blame(group, error) from error

    def _observe(
        self,
        inputs: Mapping[str, Array],
        outputs: dict[str, Array],
        sizes: SizeValues,
        resident: Collection[str],
        observer: Observer,
    ) -> None:
        plain = Instantiation(sizes.of, classes=(Task, TensorHandle))

        def show(group: StepGroup, *steps: Step) -> None:
            subject, handles = plain((group.subject, group.outputs))
            observer(replace(group, subject=subject, steps=steps, outputs=handles))

        for port in self.inputs:
            show(port.group, functools.partial(port.write, inputs[port.name]))
        for group in self.groups:
            if group.steps or group.outputs:
                show(group, *group.steps)
        for port, shape in self.downloads:
            arguments = (port, sizes.shape(shape), outputs, resident)
            show(port.group, functools.partial(self._download, *arguments))

    def _download(
        self, port: Port, shape: Shape, outputs: dict[str, Array], resident: Collection[str]
    ) -> None:
        outputs[port.name] = port.read(shape, self.residents if port.name in resident else None)

    def _owned_steps(self) -> list[tuple[StepGroup, Step]]:
        return [
            (group, step)
            for group, wait in self.schedule
            for step in ([wait] if wait else group.steps)
        ]
