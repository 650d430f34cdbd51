"""The client of a `backend-core worker` process: sends requests, and tracks what it holds."""

from __future__ import annotations

import collections
import itertools
import logging
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import backend_core as bc
from backend_core.worker import PROTOCOL_VERSION, Message

from .link import WorkerLink

log = logging.getLogger("backend_core")

_PASSED_ON = {
    error.__name__: error
    for error in (bc.BackendUnavailableError, bc.InputError, bc.LimitError, bc.OptionError)
}
"""The exception classes, by name, that are raised as themselves when the worker reports one.

Any other error on the worker becomes a BackendError.
"""
_BATCH_BYTES = 16 << 20


class Connection:
    """Sends requests to a worker process, which it starts on demand, and again if it dies.

    Models, subgraphs and weights are known to the worker by integer handles. `held` is the set of
    those that the current worker process holds.
    """

    def __init__(self, command: str, timeout: float, start_timeout: float):
        for name, seconds in (("timeout", timeout), ("start_timeout", start_timeout)):
            if not 0 < seconds <= 1e6:
                raise bc.OptionError(f"{name} takes seconds, up to a million; not {seconds}")
        self._command, self._timeout, self._start_timeout = command, timeout, start_timeout
        self._link: WorkerLink | None = None
        self._lock = threading.Lock()
        self._handles = itertools.count()
        self._weights = weakref.WeakKeyDictionary[bc.Constant, int]()
        self._released: collections.deque[int] = collections.deque()
        self.held: set[int] = set()

    def new_handle(self, owner: object) -> int:
        """Return a new id for an object on the worker, freed once `owner` is garbage-collected."""
        handle = next(self._handles)
        weakref.finalize(owner, self._released.append, handle).atexit = False
        return handle

    def release(self, handle: int) -> None:
        """Have the next request tell the worker to free an object. A finalizer may call this."""
        self._released.append(handle)

    def handle_of(self, constant: bc.Constant) -> int:
        if (handle := self._weights.get(constant)) is None:
            handle = self._weights.setdefault(constant, self.new_handle(constant))
        return handle

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the connection's lock for a `with` block, starting the worker process if need be.

        Call `request` only inside such a block.
        """
        with self._lock:
            if self._link and not self._link.closed and not self._link.alive:
                self._link.close()
                log.warning("Starting it again: %s", self._link.failure(self._link.ending))
            if not (self._link and self._link.alive):
                self._start()
            yield

    def request(
        self, name: str, blocks: Sequence[Any] = (), *, starting: bool = False, **arguments: Any
    ) -> Message:
        """Send the worker the request `name` and return its reply, or raise the error it reports.

        `arguments` travel as JSON and `blocks` as raw bytes. It waits for `start_timeout` seconds
        if `starting`, and otherwise for `timeout`.
        """
        link, seconds = self._link, self._start_timeout if starting else self._timeout
        assert link
        released = [self._released.popleft() for _ in range(len(self._released))]
        known = [handle for handle in released if handle in self.held]
        self.held.difference_update(known)
        fields = {"request": name, "arguments": arguments, "release": known, "seconds": seconds}
        answer = link.exchange(Message(fields, blocks), seconds)
        match answer.fields:
            case {"reply": dict(reply), "warnings": list(warnings)}:
                for text in warnings:
                    log.warning("On the worker: %s", text)
                return Message(reply, answer.blocks)
            case {"error": "DeviceLostError", "text": str(text)}:
                link.close()
                raise link.failure(f"lost its device: {text}")
            case {"error": str(kind), "text": str(text)}:
                raise _PASSED_ON.get(kind, bc.BackendError)(f"on the worker: {text}")
        link.close(patient=False)
        raise link.failure("answered as no `backend-core worker` does")

    def send_weights(self, constants: Iterable[bc.Constant]) -> None:
        """Send the constants that the worker does not hold yet, in batches."""
        missing = {self.handle_of(constant): constant for constant in constants}
        pending = [pair for pair in missing.items() if pair[0] not in self.held]
        while pending:
            batch, size = {}, 0
            while pending and size < _BATCH_BYTES:
                handle, constant = pending.pop()
                batch[handle] = constant.value
                size += batch[handle].nbytes
            self.request("weights", list(batch.values()), handles=list(batch))
            self.held.update(batch)

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _start(self) -> None:
        self.held.clear()
        link = self._link = WorkerLink(self._command)
        try:
            hello = self.request("hello", starting=True, protocol=PROTOCOL_VERSION).fields
        except bc.BackendError as error:
            link.close(patient=False)
            raise bc.BackendUnavailableError(str(error)) from None
        if hello.get("protocol") != PROTOCOL_VERSION:
            link.close()
            mismatch = link.failure(
                f"is backend-core {hello.get('release')} with protocol {hello.get('protocol')}, "
                f"and this is {bc.__version__} with protocol {PROTOCOL_VERSION}. "
                "Install the same release on both sides"
            )
            raise bc.BackendUnavailableError(str(mismatch))
