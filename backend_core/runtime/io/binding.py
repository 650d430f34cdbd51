"""`Binding`, which ties a model's inputs and outputs to fixed memory for repeated runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from ...errors import Error, InputError, suggest
from ...graph.constant import Array
from ...graph.tensor import Tensor, TensorInfo, TensorSpec
from ...memory.handles import TensorHandle
from ..caller import Caller
from ..execution.context import RunContext
from ..execution.external import overwritten_inputs
from ..execution.pool import WorkspacePool
from ..plan.plan import Copy, Plan, PlanLease
from ..state import State
from .bound_tensor import BoundTensor, bound_tensor
from .device_tensor import Allocations
from .inputs import placeholder
from .zero_copy import ZeroCopy, overlap

Specs = Mapping[str, TensorSpec]


ComputeResident = Callable[[Mapping[str, Array], RunContext, Collection[str]], dict[str, Array]]


class Binding:
    """Runs a model repeatedly on inputs and outputs in fixed memory. `model.bind` returns it.

    It has a working memory of its own, so its runs execute one at a time.

    Where data decides a model's shapes or loops, each run copies the inputs and outputs inside
    their device. An output that was not given then appears in `outputs` with the first run, and is
    replaced whenever its shape changes.
    """

    inputs: Mapping[str, Any]
    """The bound inputs by name: the caller's objects, or else zero-filled DeviceTensors."""
    outputs: Mapping[str, Any]
    copies: tuple[Copy, ...]
    """The tensors that each run copies in spite of the binding, each with the reason."""
    _read: dict[str, BoundTensor]
    _written: dict[str, BoundTensor]
    """`_read` and `_written` hold the tensors that each run passes through the host as arrays."""

    def __init__(
        self,
        caller: Caller,
        lease_plan: Callable[[Mapping[str, Array]], PlanLease],
        compute: ComputeResident,
        declared: tuple[Specs, Specs],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ):
        """Get a plan for the given tensors, allocate those left out, and bind the plan to them.

        `declared` is the model's (input specs, output specs). `lease_plan` gets the plan and keeps
        it loaded. If no single plan serves a whole run, each run calls `compute` instead.
        """
        self._caller, self._session, self._compute_stages = caller, caller.session, compute
        input_specs, self._output_specs = declared
        _require_known("input", inputs, input_specs)
        _require_known("output", outputs, self._output_specs)
        with self._session.admitted(owner=caller), ExitStack() as cleanup:
            self._allocations = allocations = Allocations(self._session, lease_plan)
            sources = {
                n: bound_tensor(f"input {n!r}", x, input_specs[n], allocations)
                for n, x in inputs.items()
            }
            samples = _samples(input_specs, sources)
            lease = lease_plan({**samples, **caller.variables(samples)})
            cleanup.callback(lease.give_back)
            self._plan = plan = lease.plan
            self._static_inputs = {
                n: _on_host(n, sources.get(n)).copy() for n in lease.static_inputs
            }
            specs = (
                {n: TensorSpec.of(y.info) for n, y in plan.outputs.items()} if plan else declared[1]
            )
            self._targets = {
                n: bound_tensor(f"output {n!r}", x, specs[n], allocations)
                for n, x in outputs.items()
            }
            _require_writable(self._targets)
            self._given = set(outputs)
            self._sources = {
                n: sources.get(n)
                or self._allocate(plan.inputs[n] if plan else None, spec.sample(), allocations)
                for n, spec in input_specs.items()
            }
            if plan:
                self._targets = {
                    n: self._targets.get(n)
                    or self._allocate(y := plan.outputs[n], y.info, allocations)
                    for n in self._output_specs
                }
                self._pool = self._share(plan, cleanup)
            else:
                self._pool, self._read, self._written = self._session.own_pool(), {}, {}
                cleanup.callback(self._session.close_pool, self._pool)
                self.copies = ()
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
            if self._plan is None:
                return self._run_stages(variables, run)
            for name, planned in self._static_inputs.items():
                if not np.array_equal(self._sources[name].read(), planned):
                    raise InputError(f"the value of input {name!r} decided the plan; bind again")
            values = {name: operand.read() for name, operand in self._read.items()}
            outputs = self._session.execute(
                self._plan, {**values, **variables}, run, resident=self._caller.next_names
            )
            for name, operand in self._written.items():
                operand.write(outputs.pop(name))
            return outputs
        finally:
            for admission in self._lenders:
                admission.leave(run)

    def _run_stages(self, variables: Mapping[str, Array], run: RunContext) -> dict[str, Array]:
        values = {name: operand.in_place() for name, operand in self._sources.items()}
        outputs = self._compute_stages({**values, **variables}, run, self._output_specs)
        for name in self._output_specs:
            result, target = outputs.pop(name), self._targets.get(name)
            if target is None or target.like.shape != result.shape:
                if target and name in self._given:
                    shapes = f"{list(result.shape)} in this run, not {list(target.like.shape)}"
                    raise InputError(f"output {name!r} has the shape {shapes}; leave it unbound")
                own = Allocations(self._session, self._compute_stages)  # Freed with the tensor.
                info = TensorInfo(result.shape, result.dtype)
                target = self._targets[name] = self._allocate(None, info, own)
            target.write(result)
        self.outputs = {name: self._targets[name].value for name in self._output_specs}
        self.copies = tuple(x for plan, sizes in run.plans.items() for x in plan.copies_at(sizes))
        return outputs

    def _allocate(self, tensor: Tensor | None, info: TensorInfo, owner: Allocations) -> BoundTensor:
        """Allocate a zero-filled DeviceTensor for an input or output that the caller did not give.

        It goes on the backend where the plan uses `tensor`. With no plan or no `tensor`, it goes on
        the most preferred backend, with the shape and type `info`. `owner` frees its memory.
        """
        backend = next(iter(self._session.backends))
        memory = backend.memory
        if tensor and self._plan:
            backend = self._plan.buffers.homes.get(tensor, backend)
            memory, info = self._plan.buffers.memory(tensor, backend), tensor.info
        allocated = owner.allocate(backend, memory, info)
        return BoundTensor(allocated, tensor=allocated)

    def _share(self, plan: Plan, cleanup: ExitStack) -> WorkspacePool:
        """Bind the plan to the caller's tensors in a private working memory, and return its pool.

        Tensors are used in place where possible, and the others are listed in `copies`. If a
        backend turns out to overwrite an input, the plan is bound again with that input copied.
        """
        inputs, outputs = _handles(self._sources), _handles(self._targets)
        overwritten: set[str] = set()
        while True:
            zero_copy = ZeroCopy(plan, inputs, outputs, overwritten)
            pool = self._session.own_pool(zero_copy.external)
            cleanup.callback(self._session.close_pool, pool)
            executable = self._session.warm(plan, self._caller.context(pool))
            if not (found := overwritten_inputs(plan, executable) & zero_copy.external.shared):
                break
            overwritten |= found
            self._session.close_pool(pool)
        external = zero_copy.external
        self._read = _without(self._sources, {*external.shared, *external.sources})
        self._written = _without(self._targets, {*external.written, *external.targets})
        self.copies = tuple(
            plan.copies(
                _reasons(plan.inputs, self._sources, external.shared, zero_copy.input_reasons),
                _reasons(plan.outputs, self._targets, external.written, zero_copy.output_reasons),
            )
        )
        return pool


def _require_known(role: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{role}s must be a dict by name, not {type(given).__name__}")
    for name in given:
        if name not in known:
            raise InputError(f"the model has no {role} {name!r}. {suggest(name, known)}")


def _require_writable(outputs: Mapping[str, BoundTensor]) -> None:
    for name, operand in outputs.items():
        if operand.array is not None and not operand.array.flags.writeable:
            raise InputError(f"output {name!r} cannot be bound to read-only memory")
    for (first, a), (second, b) in itertools.combinations(_handles(outputs).items(), 2):
        if overlap(a, b):
            raise InputError(f"the outputs {first!r} and {second!r} overlap")


def _samples(specs: Mapping[str, TensorSpec], given: Mapping[str, BoundTensor]) -> dict[str, Array]:
    """Return an array for each input to plan with: the caller's if on the host, or else zeros.

    Raises InputError for an input of symbolic shape that is not in `given`.
    """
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


def _on_host(name: str, operand: BoundTensor | None) -> Array:
    if operand is None or operand.array is None:
        raise InputError(
            f"the value of {name!r} decides the plan, so it must be an input on the host"
        )
    return operand.array


def _handles(operands: Mapping[str, BoundTensor]) -> dict[str, TensorHandle]:
    return {name: handle for name, operand in operands.items() if (handle := operand.handle)}


def _without(operands: Mapping[str, BoundTensor], names: set[str]) -> dict[str, BoundTensor]:
    return {name: operand for name, operand in operands.items() if name not in names}


def _reasons(
    names: Mapping[str, Tensor],
    bound: Mapping[str, BoundTensor],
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
