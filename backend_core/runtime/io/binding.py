"""A model's inputs and outputs, tied to memory once and run many times."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...errors import Error, InputError, suggest
from ...graph.constant import Array
from ...graph.tensor import Tensor, TensorInfo, TensorSpec
from ...memory.handles import HOST_MEMORY, TensorHandle, as_bytes
from ...registry.backend import Backend
from ..caller import Caller
from ..execution.context import RunContext
from ..execution.pool import WorkspacePool
from ..plan.plan import Copy, PlanLease
from ..scheduling.admission import Ticket
from ..state import State
from .device_tensor import Allocations, DeviceTensor
from .inputs import host_array, placeholder
from .zero_copy import ZeroCopy, overlap

Specs = Mapping[str, TensorSpec]


@dataclass(frozen=True)
class _BoundTensor:
    """One of the caller's tensors. It has an array, a DeviceTensor, or both."""

    value: Any
    array: Array | None = None
    tensor: DeviceTensor | None = None
    wait: Callable[[], object] | None = None

    @property
    def like(self) -> Array | DeviceTensor:
        like = self.tensor if self.array is None else self.array
        assert like is not None
        return like

    @property
    def handle(self) -> TensorHandle | None:
        """None if it is empty, or not dense."""
        if self.array is None:
            return self.tensor._handle if self.tensor and self.tensor._handle.nbytes else None
        if not (self.array.size and self.array.flags.c_contiguous and self.array.flags.aligned):
            return None
        info = TensorInfo(self.array.shape, self.array.dtype)
        return TensorHandle(HOST_MEMORY, as_bytes(self.array), 0, info)

    def read(self) -> Array:
        return np.asarray(self.like, order="C")

    def write(self, values: Array) -> None:
        with ExitStack() as stack:
            target = stack.enter_context(self.tensor.map()) if self.tensor else self.array
            assert target is not None
            target[...] = values


class Binding:
    """From `model.bind`. It has a working memory of its own, so its runs take turns."""

    inputs: Mapping[str, Any]
    """What was given for each, or else the DeviceTensor that was allocated, which holds zeros."""
    outputs: Mapping[str, Any]
    copies: tuple[Copy, ...]
    """What each run still copies, and why."""
    _read: dict[str, _BoundTensor]
    _written: dict[str, _BoundTensor]
    """These two go through the host as arrays."""

    def __init__(
        self,
        caller: Caller,
        lease_plan: Callable[[Mapping[str, Array]], PlanLease],
        declared: tuple[Specs, Specs],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ):
        """`lease_plan` is a method of the model, which stays open for as long as that is held."""
        self._caller, self._session = caller, caller.session
        input_specs, output_specs = declared
        _require_known("input", inputs, input_specs)
        _require_known("output", outputs, output_specs)
        with self._session.admitted(owner=caller), ExitStack() as cleanup:
            self._allocations = Allocations(self._session, lease_plan)
            sources = {
                n: self._operand(f"input {n!r}", x, input_specs[n]) for n, x in inputs.items()
            }
            lease = lease_plan({**_samples(input_specs, sources), **caller.variables})
            cleanup.callback(lease.give_back)
            self._plan = plan = lease.plan
            self._static_inputs = {
                n: _static_inputs(n, sources.get(n)).copy() for n in lease.static_inputs
            }
            specs = {name: TensorSpec.of(plan.outputs[name].info) for name in outputs}
            targets = {n: self._operand(f"output {n!r}", x, specs[n]) for n, x in outputs.items()}
            _require_writable(targets)
            self._sources = {
                n: sources.get(n) or self._allocate(plan.inputs[n]) for n in input_specs
            }
            self._targets = {
                n: targets.get(n) or self._allocate(plan.outputs[n]) for n in output_specs
            }
            self._pool = self._share(cleanup)
            self._release = self._session.release_with(self, cleanup.pop_all().close)
        self.inputs = {name: operand.value for name, operand in self._sources.items()}
        self.outputs = {name: operand.value for name, operand in self._targets.items()}
        operands = [*self._sources.values(), *self._targets.values()]
        self._waits = [operand.wait for operand in operands if operand.wait]
        owners = {operand.tensor._allocations.session for operand in operands if operand.tensor}
        self._lenders = [session.admission for session in owners - {self._session}]

    def run(self, *, state: State | None = None, timeout: float | None = None) -> None:
        """Read the inputs as they are now, and write the outputs. They are complete on return.

        A run that fails or times out leaves the outputs undefined.
        """
        self._caller.call(self._compute, {}, state, self._caller.context(self._pool), timeout)

    def close(self) -> None:
        """Wait for its runs, and free its working memory. Its DeviceTensors stay valid."""
        self._session.retire_pool(self._pool)
        self._release()
        for operands in (self._sources, self._targets, self._read, self._written):
            operands.clear()
        self.inputs = self.outputs = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _compute(self, variables: Mapping[str, Array], run: RunContext) -> dict[str, Array]:
        if self._pool.closed:
            raise Error("the binding is closed")
        try:
            # A run here counts as one of each model whose memory it uses, which then stays open.
            for admission in self._lenders:
                admission.lend(run)
            for wait in self._waits:
                wait()
            for name, planned in self._static_inputs.items():
                if not np.array_equal(self._sources[name].read(), planned):
                    raise InputError(f"the value of input {name!r} decided the plan; bind again")
            values = {name: operand.read() for name, operand in self._read.items()}
            outputs = self._session.execute(self._plan, {**values, **variables}, run)
            for name, operand in self._written.items():
                operand.write(outputs.pop(name))
            return outputs
        finally:
            for admission in self._lenders:
                admission.leave(run)

    def _operand(self, what: str, value: Any, spec: TensorSpec) -> _BoundTensor:
        try:
            operand = self._recognised(value, spec)
        except (ValueError, TypeError, RuntimeError, BufferError) as error:
            raise InputError(f"{what} cannot be bound: {error}") from error
        like = operand.like
        if like.dtype != spec.dtype or not spec.accepts(like.shape):
            raise InputError(f"{what} must be {spec}, not {like.dtype}{list(like.shape)}")
        return operand

    def _recognised(self, value: Any, spec: TensorSpec) -> _BoundTensor:
        if isinstance(value, DeviceTensor):
            admission = value._allocations.session.admission
            run = Ticket(admission)
            try:
                admission.lend(run)
            finally:
                admission.leave(run)
            return _BoundTensor(value, tensor=value)
        declared = spec.sample() if spec.is_static else None
        refusals = []
        for backend in self._session.backends:
            try:
                handle = backend.memory.wrap(value, declared)
            except ValueError as error:  # Another device of the same kind may take it.
                refusals.append(error)
                continue
            if handle is not None:
                tensor = DeviceTensor(handle, backend, self._allocations)
                return _BoundTensor(
                    value, None, tensor, functools.partial(handle.factory.synchronize, value)
                )
        if refusals:
            raise refusals[0]
        if (array := host_array(value)) is None:
            raise TypeError(f"no backend of the model knows the memory of a {type(value).__name__}")
        return _BoundTensor(value, array)

    def _allocate(self, tensor: Tensor) -> _BoundTensor:
        buffers = self._plan.buffers
        backend: Backend = buffers.homes.get(tensor) or next(iter(self._session.backends))
        allocated = self._allocations.allocate(
            backend, buffers.memory(tensor, backend), tensor.info
        )
        return _BoundTensor(allocated, tensor=allocated)

    def _share(self, cleanup: ExitStack) -> WorkspacePool:
        """Bind the plan. Only that shows which inputs are written over, and so must be copied."""
        inputs, outputs = _handles(self._sources), _handles(self._targets)
        overwritten: set[str] = set()
        while True:
            zero_copy = ZeroCopy(self._plan, inputs, outputs, overwritten)
            pool = self._session.own_pool(zero_copy.external)
            cleanup.callback(self._session.close_pool, pool)
            if not (
                found := zero_copy.overwritten(
                    self._session.warm(self._plan, self._caller.context(pool))
                )
            ):
                break
            overwritten |= found
            self._session.close_pool(pool)
        external = zero_copy.external
        self._read = _without(self._sources, {*external.shared, *external.sources})
        self._written = _without(self._targets, {*external.written, *external.targets})
        self.copies = tuple(
            self._plan.copies(
                _reasons(
                    self._plan.inputs, self._sources, external.shared, zero_copy.input_reasons
                ),
                _reasons(
                    self._plan.outputs, self._targets, external.written, zero_copy.output_reasons
                ),
            )
        )
        return pool


def _require_known(role: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{role}s must be a dict by name, not {type(given).__name__}")
    for name in given:
        if name not in known:
            raise InputError(f"the model has no {role} {name!r}. {suggest(name, known)}")


def _require_writable(outputs: Mapping[str, _BoundTensor]) -> None:
    for name, operand in outputs.items():
        if operand.array is not None and not operand.array.flags.writeable:
            raise InputError(f"output {name!r} cannot be bound to read-only memory")
    for (first, a), (second, b) in itertools.combinations(_handles(outputs).items(), 2):
        if overlap(a, b):
            raise InputError(f"the outputs {first!r} and {second!r} overlap")


def _samples(
    specs: Mapping[str, TensorSpec], given: Mapping[str, _BoundTensor]
) -> dict[str, Array]:
    """Arrays to plan with. Only those on the host have their true values."""
    samples = {}
    for name, spec in specs.items():
        if operand := given.get(name):
            zeros = placeholder(operand.like.shape, spec.dtype)
            samples[name] = zeros if operand.array is None else operand.array
        elif spec.is_static:
            samples[name] = placeholder(spec.shape, spec.dtype)
        else:
            raise InputError(f"input {name!r} is {spec}: give it, or fix its shape with shapes=")
    return samples


def _static_inputs(name: str, operand: _BoundTensor | None) -> Array:
    if operand is None or operand.array is None:
        raise InputError(
            f"the value of {name!r} decides the plan, so it must be an input on the host"
        )
    return operand.array


def _handles(operands: Mapping[str, _BoundTensor]) -> dict[str, TensorHandle]:
    return {name: handle for name, operand in operands.items() if (handle := operand.handle)}


def _without(operands: Mapping[str, _BoundTensor], names: set[str]) -> dict[str, _BoundTensor]:
    return {name: operand for name, operand in operands.items() if name not in names}


def _reasons(
    names: Mapping[str, Tensor],
    bound: Mapping[str, _BoundTensor],
    shared: set[str],
    found: Mapping[str, str],
) -> dict[str, str]:
    return {
        name: found.get(
            name, "it is not contiguous and aligned" if name in bound else "it is state"
        )
        for name in names
        if name not in shared
    }
