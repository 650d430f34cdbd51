"""Caches the result of cost-based placement on disk, so that a model is timed only once."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import logging
import os
import platform
from collections.abc import Iterator

import numpy as np

from ...cache.digests import structure_digest
from ...cache.disk import DiskCache
from ...errors import InputError
from .costs import Timer, fastest
from .partitioner import Partitioner
from .placement import Choices, Placer

log = logging.getLogger("backend_core")

_SECTION = "placement"
_VERSION = 1


def fastest_choices(partitioner: Partitioner, timer: Timer) -> Choices:
    """Return each layer's order of backends in the fastest placement, from disk or by timing.

    The result is empty, so that the user's order holds, if the model rejects the made-up inputs
    that it is timed on.
    """
    if (static := partitioner.with_plain_sizes()) is not partitioner:
        chosen = fastest_choices(static, timer)
        pairs = zip(partitioner.placer.graph, static.placer.graph, strict=True)
        return {layer: chosen[plain] for layer, plain in pairs if plain in chosen}
    placer, disk = partitioner.placer, DiskCache()
    key = _fingerprint(placer)
    if (choices := _decoded(disk.get(_SECTION, key), placer)) is not None:
        return choices
    try:
        choices = fastest(partitioner, timer)
    except InputError as error:
        log.warning(
            "Placing by preference, as the model cannot be timed on made-up input: %s", error
        )
        return {}
    if timer.has_run:
        disk.put(_SECTION, key, _encoded(choices, placer))
    return choices


def _fingerprint(placer: Placer) -> str:
    """Hash the machine, backends, graph and pins for a cache key. Names and weights are omitted."""
    digest = hashlib.sha256()
    for fact in _facts(placer):
        digest.update(ascii(fact).encode())
    return digest.hexdigest()


def _facts(placer: Placer) -> Iterator[object]:
    yield _VERSION, importlib.metadata.version("backend-core"), np.__version__
    yield platform.node(), platform.machine(), os.cpu_count()
    for backend in placer.backends:
        instance = backend.instance
        yield backend.id, instance.description, instance.driver, sorted(backend.options.items())
    yield structure_digest(placer.graph)
    for rule in map(placer.settings.constraint, placer.graph):
        yield rule.pin, sorted(rule.excluded)


def _encoded(choices: Choices, placer: Placer) -> bytes:
    orders = (choices.get(layer, placer.backends) for layer in placer.graph)
    return json.dumps([[backend.id for backend in order] for order in orders]).encode()


def _decoded(data: bytes | None, placer: Placer) -> Choices | None:
    """Parse a cached placement into each layer's order of backends.

    Returns None if the entry is missing or damaged, or does not fit the graph and its backends.
    """
    known = {backend.id: backend for backend in placer.backends}
    try:
        orders = [[known[name] for name in order] for order in json.loads(data or b"")]
        choices = dict(zip(placer.graph, orders, strict=True))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return choices if all(len(set(order)) == len(known) for order in orders) else None
