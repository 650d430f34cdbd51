"""Keeps Python's full garbage collections out of planning.

Planning makes many objects that all stay alive. Each full collection walks every one of them and
frees none, which on a large model takes as long as the planning itself. Young objects are still
collected, and the setting is put back when the last thread is done.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**30
_lock = threading.RLock()
_saved: list[int] = []
"""The oldest generation's threshold as each planner in progress found it."""


@contextmanager
def no_full_collections() -> Iterator[None]:
    with _lock:
        young, middle, old = gc.get_threshold()
        _saved.append(old)
        gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*gc.get_threshold()[:2], _saved.pop())
