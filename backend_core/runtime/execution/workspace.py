"""`Workspace`: the buffers and streams that a run has to itself while it executes."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Collection, Mapping
from typing import Any

from ...errors import BackendError, DeviceLostError, LimitError
from ...graph.constant import Array
from ...memory.handles import TensorHandleFactory
from ...memory.manager import Allocation, MemoryManager
from ...memory.stream import Stream
from ...registry.backend import Backend
from ...registry.plugin import failure
from ...sizes.values import SizeValues
from ..plan.assignment import BufferAssignment, Location
from ..plan.plan import Plan
from .executable import Executable
from .external import ExternalBuffers, import_block
from .linker import link
from .loans import Loan, Loans
from .resident import ResidentPool
from .steps import Observer

log = logging.getLogger("backend_core")


class Workspace:
    """Owns the memory blocks and streams that one run at a time uses, and runs plans in them.

    It serves every plan of a model, and grows to fit the largest. Users know it as a working
    memory.
    """

    def __init__(
        self,
        manager: MemoryManager,
        residents: ResidentPool,
        external: ExternalBuffers | None = None,
        profiling: bool = False,
    ):
        self._manager, self._external, self._profiling = manager, external, profiling
        self.residents, self.loans = residents, Loans(residents)
        self.assignments: dict[Plan, BufferAssignment] = {}
        self._blocks: dict[tuple[TensorHandleFactory, int], Allocation] = {}
        self._imports: dict[tuple[TensorHandleFactory, int, TensorHandleFactory], Any] = {}
        self._streams: dict[Backend, Stream] = {}
        self._bound: dict[Plan, Executable] = {}
        self._undrained = False

    @property
    def nbytes(self) -> int:
        return sum(allocation.nbytes for allocation in list(self._blocks.values()))

    def run(
        self,
        plan: Plan,
        inputs: Mapping[str, Array],
        sizes: SizeValues,
        observer: Observer | None,
        resident: Collection[str],
        loan: Loan | None = None,
    ) -> dict[str, Array]:
        if self._undrained:
            self._drain()
        executable = None if loan else self._bound.get(plan)
        if executable is None or executable.resizer.sizes is not sizes:
            executable = self.bind(plan, sizes, loan)
        try:
            outputs = executable.run(inputs, observer, resident)
            return outputs | loan.grown if loan else outputs  # type: ignore[return-value]
        except DeviceLostError:
            raise  # Waiting for a device that is gone may never end.
        except BaseException:
            self._drain()
            raise

    def bind(self, plan: Plan, sizes: SizeValues, loan: Loan | None = None) -> Executable:
        """Return the executable that runs `plan` in this working memory at `sizes`.

        Memory is allocated and the executable is built only if needed. `loan` lists outside arrays,
        such as growing caches, that the steps are to use in place.
        """
        assignment = self.assignments.get(plan)
        if assignment is None or not assignment.has_room(sizes):
            self.forget(plan)
            assignment = self.assignments[plan] = self._lay_out(plan, sizes, assignment)
        self._reserve(assignment)
        link_to = functools.partial(link, plan, assignment, sizes, self)
        if loan:
            executable = self.loans.executable(plan, loan, link_to)
        elif plan in self._bound:
            executable = self._bound[plan]
        else:
            executable = self._bound[plan] = link_to(self._external)
        if executable.resizer.sizes is not sizes:
            executable.resize(sizes)
        return executable

    def block(self, place: Location, user: TensorHandleFactory) -> Any:
        block = self._blocks[place.memory, place.block].block
        if user is place.memory:
            return block
        key = (place.memory, place.block, user)
        if key not in self._imports:
            if (imported := import_block(place.memory, block, user)) is None:
                raise BackendError(
                    f"{user.name} memory did not import {place.memory.name} memory. If that is "
                    "from a custom allocator, it must be of a source that both backends can use"
                )
            self._imports[key] = imported
        return self._imports[key]

    def stream(self, backend: Backend) -> Stream:
        if backend not in self._streams:
            self._streams[backend] = backend.create_stream(self._profiling)
        return self._streams[backend]

    def forget(self, plan: Plan) -> None:
        self._bound.pop(plan, None)
        self.loans.forget(plan)
        self.assignments.pop(plan, None)

    def release(self) -> None:
        """Free all blocks and streams, even if some fail. A later run acquires them again."""
        self._bound.clear()
        self.loans.forget()
        self.assignments.clear()
        self._imports.clear()
        with contextlib.ExitStack() as steps:
            while self._blocks:
                steps.callback(self._manager.release, self._blocks.popitem()[1])
            while self._streams:
                steps.callback(self._streams.popitem()[1].close)

    def _lay_out(
        self, plan: Plan, sizes: SizeValues, earlier: BufferAssignment | None
    ) -> BufferAssignment:
        """Return the block and offset of each of the plan's buffers, for a run at `sizes`.

        A dynamic-shape plan gets spare room for larger runs, if the limits and the device allow.
        """
        if plan.assignment:
            return plan.assignment
        if earlier or not any(partition.plain for partition in plan.partitioned.partitions):
            try:
                self._reserve(roomy := plan.assign(sizes, spare=True, earlier=earlier))
            except DeviceLostError:
                raise
            except (LimitError, BackendError) as error:
                log.debug("No room for larger runs is kept: %s", error)
                if isinstance(error, BackendError):  # Some of the larger blocks may be held.
                    self.release()
            else:
                return roomy
        return plan.assign(sizes)

    def _reserve(self, assignment: BufferAssignment) -> None:
        for memory, sizes in assignment.blocks.items():
            for index, size in enumerate(sizes):
                block = self._blocks.get((memory, index))
                if block is None or block.nbytes < size:
                    self._grow(memory, index, size)

    def _grow(self, memory: TensorHandleFactory, index: int, size: int) -> None:
        if old := self._blocks.pop((memory, index), None):
            self._bound.clear()
            self.loans.forget()
            self._imports.clear()
            self._manager.release(old)
        self._blocks[memory, index] = self._manager.acquire(memory, size)

    def _drain(self) -> None:
        """Wait for the work that a failed run left queued.

        Errors other than device loss are ignored, so that the run's first error is reported.
        """
        self._undrained = True  # The wait can be interrupted too.
        for backend, stream in self._streams.items():
            try:
                stream.finish()
            except DeviceLostError as error:
                raise failure(backend.id, "a run", None, error) from error
            except Exception:
                continue
        self._undrained = False
