"""Chooses the arrays that a dynamic-shape plan uses in place, without copying them.

They are the caches that grow in place, and large inputs that many runs are given, such as the keys
and values that a speech decoder has from its encoder. Steps are bound to addresses, so each set of
such arrays has its own executable, which is dropped when one of the arrays is freed.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...graph.constant import Array
from ...graph.tensor import Tensor, TensorInfo
from ...memory.handles import HOST, HOST_MEMORY, TensorHandle, TensorHandleFactory
from ...registry.backend import Backend
from ...sizes.values import SizeValues, key_of
from ..plan.plan import Plan, PlanSummary
from .executable import Executable
from .external import ExternalBuffers, overwritten_inputs
from .ports import LARGE_ARRAY
from .resident import ResidentArray, ResidentPool

_BYTES_PER_BINDING = 1 << 20
"""The bytes that can be copied in about the time that it takes to bind one workload."""


@dataclass
class Loan:
    """The arrays that one run uses in place, instead of copying them into its working memory."""

    grown: dict[str, ResidentArray]
    """The outputs that extend an input in place, by output name."""
    steady: dict[str, Any]
    """Large inputs that are read in place, by name: the same arrays came to earlier runs too."""
    summary: PlanSummary
    """The plan's summary. `Loans.executable` removes from it the copies that are avoided."""


class _Loanable(NamedTuple):
    """A plan's inputs in two lists: caches that grow in place, and the others that it reads.

    It is built once for each plan, so that a run quickly finds the arrays that need no copy.
    """

    growing: list[tuple[TensorInfo, Backend, TensorHandleFactory, dict[str, str]]]
    """The caches that grow in place, in groups of the same shape, type and memory.

    Each entry is (shape and type, backend, kind of memory, {output name: input name}).
    """
    others: list[tuple[str, Tensor]]
    """The (name, tensor) of each input that a backend reads, apart from the growing caches."""

    @classmethod
    def of(cls, plan: Plan) -> _Loanable:
        growing: dict[Hashable, Any] = {}
        for output, name in plan.appends.items():
            x = plan.outputs[output]
            place = (plan.buffers.homes[x], plan.buffers.home(x))
            key = (*map(key_of, x.shape), x.dtype, *place)
            growing.setdefault(key, (x.info, *place, {}))[-1][output] = name
        extended, read = set(plan.appends.values()), plan.buffers.homes
        others = [(n, x) for n, x in plan.inputs.items() if x in read and n not in extended]
        return cls(list(growing.values()), others)


@dataclass
class _Linked:
    executable: Executable
    external: ExternalBuffers
    """The outside memory that the executable uses, held here because its steps may not hold it."""
    summary: PlanSummary
    watchers: list[Any]


class Loans:
    """Picks the arrays that a run uses in place, and caches an executable for each such set.

    Those are growing caches, and large inputs that have been passed to many runs. Each workspace
    has its own Loans.
    """

    def __init__(self, residents: ResidentPool):
        self._residents = residents
        self._visits: dict[int, list[Any]] = {}
        """Maps a large array's `id` to a weak reference and the number of runs it was passed to."""
        self._linked: dict[Plan, dict[Hashable, _Linked]] = {}
        self._loanable: dict[Plan, _Loanable] = {}

    def choose(self, plan: Plan, inputs: Mapping[str, Array], sizes: SizeValues) -> Loan | None:
        if (loanable := self._loanable.get(plan)) is None:
            loanable = self._loanable[plan] = _Loanable.of(plan)
        grown: dict[str, ResidentArray] = {}
        for like, backend, memory, pairs in loanable.growing:
            info = TensorInfo(sizes.shape(like.shape), like.dtype)
            longer = self._residents.extended(pairs.values(), inputs, backend, memory, info)
            grown.update(zip(pairs, longer, strict=True))
        steady, copied = {}, 0
        for name, tensor in loanable.others:
            if (
                (value := inputs[name]).nbytes >= LARGE_ARRAY
                and self._can_share(plan, tensor, value)
                and (visits := self._visit(value)) > 1
            ):
                steady[name], copied = value, copied + visits * value.nbytes
        if copied < _BYTES_PER_BINDING * len(plan.workloads):
            steady = {}
        return Loan(grown, steady, plan.summary) if grown or steady else None

    def executable(
        self, plan: Plan, loan: Loan, link: Callable[[ExternalBuffers], Executable]
    ) -> Executable:
        """Return the executable bound to the loan's arrays, made by `link` if none is cached."""
        owners = [x.memory.owner for x in loan.grown.values()] + list(loan.steady.values())
        key, known = (*loan.steady, *map(id, owners)), self._linked.setdefault(plan, {})
        if (linked := known.get(key)) is None:
            executable = link(external := _external(plan, loan, ()))
            if (
                spoilt := overwritten_inputs(plan, executable)
                & external.shared
                & loan.steady.keys()
            ):
                executable = link(external := _external(plan, loan, spoilt))
            drop = _remover(weakref.ref(self), plan, key)
            watchers = [weakref.ref(owner, drop) for owner in owners]
            summary = plan.summary.without_copies_of(external.shared)
            linked = known[key] = _Linked(executable, external, summary, watchers)
        loan.summary = linked.summary
        return linked.executable

    def forget(self, plan: Plan | None = None) -> None:
        """Drop the cached executables of `plan`, or of all plans if it is None."""
        if plan is None:
            self._linked.clear()
            self._loanable.clear()
        else:
            self._linked.pop(plan, None)
            self._loanable.pop(plan, None)

    def _can_share(self, plan: Plan, tensor: Tensor, value: Any) -> bool:
        """Whether the plan may read the input array `value` in place, with no copy.

        For a host array, the backend that reads `tensor` must be able to use host memory. A device
        array must belong to this model, as another model could free it.
        """
        if isinstance(value, ResidentArray):
            return value.memory.pool is self._residents
        return HOST in plan.buffers.home(tensor).import_flags

    def _visit(self, value: Array) -> int:
        visits, key = self._visits, id(value)
        if (entry := visits.get(key)) is None:
            entry = visits[key] = [weakref.ref(value, lambda _: visits.pop(key, None)), 0]
        entry[1] += 1
        return entry[1]  # type: ignore[no-any-return]


def _remover(loans: weakref.ref[Loans], plan: Plan, key: Hashable) -> Callable[[object], None]:
    def remove(_: object) -> None:
        if owner := loans():
            owner._linked.get(plan, {}).pop(key, None)

    return remove


def _external(plan: Plan, loan: Loan, copied: Collection[str]) -> ExternalBuffers:
    external, buffers = ExternalBuffers(), plan.buffers
    for output, array in loan.grown.items():
        whole = array.memory.handle
        assert whole
        for tensor in (plan.inputs[plan.appends[output]], plan.outputs[output]):
            refusal = external.place(buffers, tensor, whole)
            assert refusal is None, refusal
        external.shared.add(plan.appends[output])
        external.written.add(output)
    for name, value in loan.steady.items():
        handle, tensor = _unowned(value), plan.inputs[name]
        wanted = name not in copied
        if wanted and handle and external.place(buffers, tensor, handle) is None:
            external.shared.add(name)
    return external


def _unowned(value: Any) -> TensorHandle | None:
    """Return a handle on an array's memory that does not keep the array alive.

    Returns None for a host array that is not contiguous.
    """
    if isinstance(value, ResidentArray):
        return value.handle
    if not value.flags.c_contiguous:
        return None
    data = np.frombuffer((ctypes.c_uint8 * value.nbytes).from_address(value.ctypes.data), np.uint8)
    return TensorHandle(HOST_MEMORY, data, 0, TensorInfo(value.shape, value.dtype))
